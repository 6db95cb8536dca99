//! All that the oracle lets pass although it is untrue, and how often it may.
//!
//! A fault of the product hides best behind an exemption. So each is counted, and a run fails when
//! one is used more often than its ceiling.

/// Why a write or a state is let pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowed {
    /// It is right. The words name the case, so that a run can show that it got there.
    Truly(&'static str),
    Exempt(Exemption),
}

pub type Verdict = Result<Allowed, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    // Proxmox and Kubernetes share no transaction. Each of these came after the last reading.
    KubeletCameBack,
    GuestCameBack,
    GuestChanged,
    /// It got the shutdown taint as it was started, which is common once a host has booted.
    WasBooting,
    GuestLeft,
    CopyStarted,
    /// The guest ran for less than one poll.
    RanBetweenReadings,
    /// A guest was started on the drained host, or moved there.
    CameToTheHost,
    /// A guest of the control plane stopped or moved, or its host's drain began.
    ControlPlaneChanged,
    CordonLifted,

    // Neither API shows it.
    CopyUnreadable,
    /// It took the VMID of a guest whose config had just been read, and the row has yet to change.
    CopyBehindAnOldRow,
    /// Another guest without a UUID has the Node's name, or the VMID that its kubelet gave.
    NoUuidToTellBy,
    /// Without `Sys.Audit`, a cut-off host that has all the visible guests.
    PassesForStandalone,
    /// The guest on the lost host is another, but is known by its VMID alone.
    StrangerOnALostHost,

    /// A wrong URL has its like under its VMID, which is taken to be stopped, or to run.
    AtAWrongUrl,
    /// Its guest cannot be seen, and the Node is silent or does not say where that is.
    NeverPlaced,
    /// A volume that is slow to be unmounted passes for that of a Pod that stays.
    VolumeOfAnother,
    /// HA took it away for a reboot and back while nobody led, so the shutdown seems called off.
    CameBackUnseen,
    /// Its Pods take longer to move than `drain.timeout`, so the command is run again.
    SlowWorkload,

    // Proxmox's own HA is fooled too.
    /// The watchdog did not reset the host, and the last sign of its life has gone too.
    BrokenWatchdog,
    /// The guest booted in seconds of quorum that its host's new LRM missed. It has no old mounts.
    BootedUnheard,
    /// An LRM was stopped while cut off, and its last resource had been moved by hand.
    MovedByHand,
    /// An LRM was stopped while cut off, just after HA was disarmed.
    MissedTheRearming,

    // Once the faults have ended, the Node is left as it is.
    /// Its labels and its out-of-service taint now pass for somebody else's.
    LostRecord,
    /// Its guest has no UUID and another name, or another VMID than its providerID says.
    Unrecognisable,
    /// Its guest took the place of a namesake so young that the row's uptime did not fall.
    SlippedIn,
    /// Two guests run that may be its own.
    Tied,
    /// Without `Sys.Audit` a lone host may be a cut-off one, and the Node was never initialised.
    MayBeCutOff,
    /// Two copies that disagree turn it Ready and back for ever, so it never comes to rest.
    Flaps,
}

impl Exemption {
    /// In how many of 10,000 histories it may be used: about twice the rate in `make soak`, in the
    /// kind of history that needs it most.
    fn ceiling(self) -> u32 {
        use Exemption::*;
        match self {
            KubeletCameBack | GuestCameBack | RanBetweenReadings | CopyBehindAnOldRow => 2,
            PassesForStandalone | AtAWrongUrl | MissedTheRearming | SlippedIn | Flaps => 2,
            GuestChanged | CameBackUnseen => 4,
            CameToTheHost | StrangerOnALostHost | MovedByHand => 8,
            NeverPlaced | LostRecord => 15,
            SlowWorkload | MayBeCutOff => 25,
            CordonLifted | BootedUnheard => 45,
            ControlPlaneChanged | BrokenWatchdog | CopyStarted => 80,
            // Most unreadable copies are machines that have moved to a cluster in no config.
            CopyUnreadable | NoUuidToTellBy => 250,
            GuestLeft | Tied => 300,
            VolumeOfAnother => 850,
            WasBooting => 1100,
            Unrecognisable => 1400,
        }
    }

    /// With room for chance, which counts for much in a short run and for little in a long one.
    pub fn most_in(self, histories: u64) -> usize {
        let expected = f64::from(self.ceiling()) * histories as f64 / 10_000.0;
        (expected + 3.0 * expected.sqrt()) as usize + 1
    }
}
