//! A temporary folder that is removed however the process ends.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

use crate::janitor::Janitor;

pub struct Scratch {
    path: PathBuf,
    _janitor: Janitor,
}

impl Scratch {
    pub fn on_disk() -> Self {
        Self::under(&std::env::temp_dir()).expect("a temporary folder")
    }

    /// Spares etcd its waits for the disk, where the machine has the room.
    pub(crate) fn in_memory() -> Self {
        roomy_shared_memory()
            .and_then(Self::under)
            .unwrap_or_else(Self::on_disk)
    }

    fn under(parent: &Path) -> Option<Self> {
        let folder = Builder::new().prefix("proxmox-ccm-").tempdir_in(parent);
        let path = folder.ok()?.keep();
        // The second try is for a server that was still writing as it died.
        let chore = r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        Some(Self {
            _janitor: Janitor::new(chore, &path),
            path,
        })
    }

    pub fn root(&self) -> &Path {
        &self.path
    }

    /// The path of a file in it, as text for a flag or a config.
    pub fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    /// Replaces a file atomically, for its owner's eyes only, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let mut file = NamedTempFile::new_in(&self.path).expect("a temporary file");
        file.write_all(content.as_ref()).expect("room on the disk");
        file.persist(self.path.join(name)).expect("a rename");
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.path.join(name)).unwrap_or_else(|e| panic!("{name}: {e}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// A container's /dev/shm has an explicit size, usually 64 MiB; etcd reserves twice that.
fn roomy_shared_memory() -> Option<&'static Path> {
    const ENOUGH_KIB: u64 = 2 << 20;
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let mount = mounts.lines().rfind(|line| line.contains(" /dev/shm "))?;
    let size = mount.split([' ', ',']).find_map(|option| {
        option
            .strip_prefix("size=")?
            .strip_suffix('k')?
            .parse::<u64>()
            .ok()
    });
    size.is_none_or(|kib| kib >= ENOUGH_KIB)
        .then_some(Path::new("/dev/shm"))
}
