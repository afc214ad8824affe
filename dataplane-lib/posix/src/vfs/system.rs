//! The tree that an application starts with.

use super::memory::data::Data;
use super::memory::tree::{Content, Directory, Item, Special, Tree};
use super::{memory, proc};
use crate::file::{device::Device, doorbell};
use alloc::vec::Vec;
use arrakis_abi::grant::Grant;
use arrakis_abi::root::{self, Entry};
use arrakis_fs::{Access, Ino, ROOT, Time};

const WRITABLE: [(&str, u16); 5] = [
    ("/tmp", 0o1777),
    ("/run", 0o755),
    ("/var", 0o755),
    ("/var/tmp", 0o1777),
    ("/dev/shm", 0o1777),
];

const DEVICES: [(&str, Special); 8] = [
    ("/dev/null", Special::Device(Device::Null)),
    ("/dev/zero", Special::Device(Device::Zero)),
    ("/dev/full", Special::Device(Device::Full)),
    ("/dev/random", Special::Device(Device::Random)),
    ("/dev/urandom", Special::Device(Device::Random)),
    ("/dev/stdin", Special::Descriptor(0)),
    ("/dev/stdout", Special::Descriptor(1)),
    ("/dev/stderr", Special::Descriptor(2)),
];

fn directory() -> Content {
    Content::Directory(Directory::default())
}

impl Tree {
    /// Adds `path` and the directories above it, or finds what is there already.
    fn put(&mut self, path: &[u8], content: Content, mode: u16) -> Option<&mut Item> {
        let Some(slash) = path.iter().rposition(|&byte| byte == b'/') else {
            return self.item(ROOT).ok();
        };
        let (parent, name) =
            (self.put(&path[..slash], directory(), 0o755)?.stat.ino, &path[slash + 1..]);
        match self.find(parent, if name.is_empty() { b"." } else { name }) {
            Ok(ino) => self.item(ino).ok(),
            Err(crate::errno::ENOENT) => {
                self.add(parent, name, content, Access { mode, ..Access::default() }).ok()
            }
            Err(_) => None,
        }
    }

    pub fn mount_point(&mut self, path: &[u8]) -> Ino {
        self.put(path, directory(), 0o755)
            .expect("no file lies on the way to a mount point")
            .stat
            .ino
    }
}

pub fn tree(image: &'static [u8], entries: Vec<Entry>, grant: &Grant) -> Tree {
    let mut tree = Tree::new(memory::capacity(grant.memory));
    for (path, mode) in WRITABLE {
        if let Some(item) = tree.put(path.as_bytes(), directory(), mode) {
            item.writable = true;
        }
    }
    for (path, special) in DEVICES {
        tree.put(path.as_bytes(), Content::Special(special), 0o666);
    }
    for (index, name) in doorbell::names(grant).enumerate() {
        let path = [b"/dev/doorbell/", name.as_bytes()].concat();
        tree.put(&path, Content::Special(Special::Doorbell(index)), 0o666);
    }
    for (path, generate) in proc::FILES {
        tree.put(path.as_bytes(), Content::Special(Special::Generated(*generate)), 0o444);
    }
    for (path, generate) in proc::LINKS {
        tree.put(path.as_bytes(), Content::GeneratedLink(*generate), 0o777);
    }
    for entry in entries {
        let content = match entry.content {
            root::Content::Directory => directory(),
            root::Content::File(span) => {
                Content::File(Data::in_image(span.of(image).unwrap_or_default()))
            }
            root::Content::Symlink(target) => Content::Symlink(target),
        };
        if let Some(item) = tree.put(&entry.path, content, entry.mode) {
            item.stat.mtime = Time { seconds: entry.modified, nanos: 0 };
        }
    }
    tree.put(b"/var/run", Content::Symlink(b"/run".into()), 0o777);
    tree
}
