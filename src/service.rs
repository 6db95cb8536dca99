//! Where the service runs: its files, its account, and who can read its secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::model::Problem;
use crate::model::text::quoted;

pub const FOLDER: &str = "/etc/proxmox-ccm";
pub const DEFAULT_CONFIG: &str = "/etc/proxmox-ccm/config.yaml";
pub const DEFAULT_KUBECONFIG: &str = "/etc/proxmox-ccm/kubeconfig";

pub const SERVICE: &str = "proxmox-ccm";
/// By the units' `ProtectHome` and `PrivateTmp`.
const HIDDEN: [&str; 5] = ["/root", "/home", "/run/user", "/tmp", "/var/tmp"];
const ROOT: UnixIds = UnixIds { user: 0, group: 0 };

#[derive(Clone, Copy)]
struct UnixIds {
    user: u32,
    group: u32,
}

/// `None` where the package is not installed.
pub fn group() -> Option<u32> {
    account().map(|account| account.group)
}

/// This machine's name, for the Lease, Events and its token.
pub fn hostname() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname")
        .or_else(|_| fs::read_to_string("/etc/hostname"));
    name.map_or_else(|_| "localhost".into(), |name| name.trim().into())
}

/// A problem if the file's owner and mode let others than root and the service
/// read it. Whoever runs this process counts as the service too.
pub fn warn_if_exposed(path: &Path) -> Option<Problem> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let process = fs::metadata("/proc/self").map_or(ROOT, |process| owner(&process));
    let path = quoted(&path.to_string_lossy());
    warning(&path, owner(&file), file.mode(), process, account())
}

pub fn is_in_its_folder(path: &Path) -> bool {
    std::path::absolute(path).is_ok_and(|path| path.starts_with(FOLDER))
}

/// A problem if the service cannot read the file. Root, who runs `check`, would
/// not notice. A copy belongs in `home`, the folder of this instance.
pub fn warn_if_locked_out(path: &Path, home: &Path) -> Option<Problem> {
    let service = account()?;
    let path = fs::canonicalize(path).ok()?;
    let file = fs::metadata(&path).ok()?;
    lockout(&path, home, may_read(service, owner(&file), file.mode()))
}

fn lockout(path: &Path, home: &Path, may_read: bool) -> Option<Problem> {
    let name = quoted(&path.to_string_lossy());
    if may_read && !HIDDEN.iter().any(|folder| path.starts_with(folder)) {
        return None;
    }
    let remedy = if is_in_its_folder(path) {
        format!("run: {}", sharing(&name))
    } else {
        let home = quoted(&home.to_string_lossy());
        let copy = format!("install -m 640 -g {SERVICE} {name} {home}/");
        format!("copy it with `{copy}`, and name the copy in its place")
    };
    let what = format!("the service's user cannot read {name}");
    Some(Problem::new(what, remedy))
}

fn may_read(reader: UnixIds, file: UnixIds, mode: u32) -> bool {
    let bit = if reader.user == file.user {
        0o400
    } else if reader.group == file.group {
        0o040
    } else {
        0o004
    };
    mode & bit != 0
}

fn sharing(path: &str) -> String {
    format!("chown root:{SERVICE} {path} && chmod 640 {path}")
}

fn warning(
    path: &str,
    file: UnixIds,
    mode: u32,
    process: UnixIds,
    service: Option<UnixIds>,
) -> Option<Problem> {
    let trusted = [ROOT, process, service.unwrap_or(ROOT)];
    let readers = if mode & 0o004 != 0 {
        "every user".to_owned()
    } else if mode & 0o040 != 0 && trusted.iter().all(|owner| owner.group != file.group) {
        format!("group {}", file.group)
    } else if trusted.iter().all(|owner| owner.user != file.user) {
        format!("user {}", file.user)
    } else {
        return None;
    };
    // `chmod 600` on a file of root's would lock the service out.
    let remedy = if service.is_some() && (file.user == ROOT.user || file.user != process.user) {
        sharing(path)
    } else if file.user == process.user {
        format!("chmod 600 {path}")
    } else {
        format!("chown {} {path} && chmod 600 {path}", process.user)
    };
    let what = format!("{path} holds a secret and is readable by {readers}");
    Some(Problem::new(what, format!("run: {remedy}")))
}

fn owner(metadata: &fs::Metadata) -> UnixIds {
    UnixIds {
        user: metadata.uid(),
        group: metadata.gid(),
    }
}

fn account() -> Option<UnixIds> {
    service_account(&fs::read_to_string("/etc/passwd").ok()?)
}

fn service_account(passwd: &str) -> Option<UnixIds> {
    let mut entries = passwd.lines();
    let entry = entries.find_map(|line| line.strip_prefix(SERVICE)?.strip_prefix(':'))?;
    let mut ids = entry.split(':').skip(1).map(|id| id.parse().ok());
    Some(UnixIds {
        user: ids.next()??,
        group: ids.next()??,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "proxmox-ccm2:x:5:5::/:\nproxmox-ccm:x:998:997::/:/usr/sbin/nologin\n";

    fn as_root(user: u32, group: u32, mode: u32) -> Option<Problem> {
        let service = service_account(PASSWD);
        warning("f", UnixIds { user, group }, mode, ROOT, service)
    }

    #[test]
    fn root_and_the_service_may_read() {
        for (user, group, mode) in [(0, 997, 0o640), (998, 997, 0o600), (0, 33, 0o600)] {
            assert_eq!(as_root(user, group, mode), None);
        }
    }

    #[test]
    fn the_service_reads_by_the_first_class_that_it_is_in() {
        let service = service_account(PASSWD).unwrap();
        for (user, group, mode, expected) in [
            (0, 997, 0o640, true),
            (998, 0, 0o600, true),
            (0, 0, 0o644, true),
            (0, 997, 0o600, false),
            (0, 0, 0o640, false),
            (0, 997, 0o604, false),
        ] {
            assert_eq!(may_read(service, UnixIds { user, group }, mode), expected);
        }
    }

    #[test]
    fn a_file_that_is_not_ours_to_share_is_to_be_copied() {
        let home = Path::new("/etc/proxmox-ccm/prod");
        let remedy = |path: &str, may_read| lockout(Path::new(path), home, may_read)?.fix;
        assert_eq!(remedy("/etc/ssl/ca.pem", true), None);
        assert_eq!(
            remedy("/etc/proxmox-ccm/ca", false).unwrap(),
            "run: chown root:proxmox-ccm /etc/proxmox-ccm/ca && chmod 640 /etc/proxmox-ccm/ca"
        );
        for (path, may_read) in [("/etc/pve/pve-root-ca.pem", false), ("/root/ca", true)] {
            assert_eq!(
                remedy(path, may_read).unwrap(),
                format!(
                    "copy it with `install -m 640 -g proxmox-ccm {path} /etc/proxmox-ccm/prod/`, \
                     and name the copy in its place"
                )
            );
        }
    }

    #[test]
    fn anyone_else_is_named_and_the_remedy_keeps_the_service_in() {
        for (user, group, mode, readers) in [
            (0, 997, 0o644, "every user"),
            (0, 33, 0o640, "group 33"),
            (1000, 997, 0o640, "user 1000"),
        ] {
            let expected = format!(
                "f holds a secret and is readable by {readers}; \
                 run: chown root:proxmox-ccm f && chmod 640 f"
            );
            assert_eq!(as_root(user, group, mode).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_users_own_file_stays_theirs_and_its_name_is_quoted() {
        let (user, group) = (1000, 1000);
        let me = UnixIds { user, group };
        assert_eq!(
            warning(&quoted("a'b"), me, 0o644, me, service_account(PASSWD))
                .unwrap()
                .to_string(),
            r"'a'\''b' holds a secret and is readable by every user; run: chmod 600 'a'\''b'"
        );
    }
}
