//! Does to files and doorbells what a client on port 7 says, a line at a time.

use crate::{Outcome, intruder};
use dataplane_lib::{NamedDoorbell, create_doorbell, open_doorbell, open_ringer};
use rustix::event::{Timespec, epoll};
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

#[derive(Default)]
struct Agent {
    file: Option<File>,
    doorbell: Option<NamedDoorbell>,
}

/// Answers with what it was asked for, with `ok`, or with an error's text.
pub fn obey() -> Outcome {
    let (mut stream, _) = TcpListener::bind("0.0.0.0:7")?.accept()?;
    let mut agent = Agent::default();
    for line in BufReader::new(stream.try_clone()?).lines() {
        let answer = agent.perform(&line?.split(' ').collect::<Vec<_>>());
        stream.write_all((answer.unwrap_or_else(|error| error.to_string()) + "\n").as_bytes())?;
    }
    Ok(())
}

impl Agent {
    fn file(&self) -> &File {
        self.file.as_ref().expect("a file is open")
    }

    fn perform(&mut self, words: &[&str]) -> Result<String, Box<dyn std::error::Error>> {
        match *words {
            ["cat", path] => return Ok(fs::read_to_string(path)?),
            ["ls", path] => {
                let name = |entry: fs::DirEntry| entry.file_name().display().to_string();
                let names = fs::read_dir(path)?.map(|entry| entry.map(name));
                let mut names = names.collect::<io::Result<Vec<_>>>()?;
                names.sort();
                return Ok(names.join(" "));
            }
            ["sum", path] => {
                let (bytes, mut hasher) = (fs::read(path)?, DefaultHasher::new());
                hasher.write(&bytes);
                return Ok(format!("{} {:x}", bytes.len(), hasher.finish()));
            }
            ["mode", path] => return Ok(format!("{:o}", fs::metadata(path)?.permissions().mode())),
            ["free", path] => return Ok((rustix::fs::statvfs(path)?.f_bfree >> 8).to_string()),
            ["pwd"] => return Ok(std::env::current_dir()?.display().to_string()),
            ["read"] => {
                self.file().rewind()?;
                return Ok(io::read_to_string(self.file())?);
            }
            ["epoll", seconds] => return self.epoll(seconds.parse()?),
            ["await", seconds] => {
                let doorbell = self.doorbell.as_ref().expect("a doorbell is open");
                create_doorbell(doorbell).wait(Some(Duration::from_secs(seconds.parse()?)));
                return Ok(if doorbell.take() { "rung" } else { "silent" }.into());
            }
            ["intrude", export, rounds] => return Ok(intruder::intrude(export, rounds.parse()?)?),
            ["put", path, text] => fs::write(path, text)?,
            ["fill", path, len] => {
                let mut bytes = vec![0; len.parse()?];
                fastrand::Rng::with_seed(1).fill(&mut bytes);
                fs::write(path, bytes)?;
            }
            ["cd", path] => std::env::set_current_dir(path)?,
            ["mkdir", path] => fs::create_dir_all(path)?,
            ["rm", path] => fs::remove_file(path)?,
            ["rmdir", path] => fs::remove_dir(path)?,
            ["mv", from, to] => fs::rename(from, to)?,
            ["ln", from, to] => fs::hard_link(from, to)?,
            ["symlink", target, path] => symlink(target, path)?,
            ["chmod", mode, path] => {
                fs::set_permissions(path, Permissions::from_mode(u32::from_str_radix(mode, 8)?))?
            }
            ["open", path] => self.file = Some(File::open(path)?),
            ["create", path] => {
                self.file = Some(File::options().read(true).append(true).create(true).open(path)?)
            }
            ["append", text] => self.file().write_all(text.as_bytes())?,
            ["fsync"] => self.file().sync_all()?,
            ["lock"] => self.file().lock()?,
            ["map"] => intruder::map_shared(self.file())?,
            ["close"] => self.file = None,
            ["listen", name] => self.doorbell = Some(open_doorbell(name)?),
            ["ring", name] => open_ringer(name)?.ring()?,
            _ => return Err("unknown command".into()),
        }
        Ok("ok".into())
    }

    /// Waits for the open doorbell, and takes its ring.
    fn epoll(&self, tv_sec: i64) -> Result<String, Box<dyn std::error::Error>> {
        let set = epoll::create(epoll::CreateFlags::empty())?;
        epoll::add(&set, self.file(), epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let (mut events, timeout) = (Vec::with_capacity(1), Timespec { tv_sec, tv_nsec: 0 });
        if epoll::wait(&set, rustix::buffer::spare_capacity(&mut events), Some(&timeout))? == 0 {
            return Ok("silent".into());
        }
        let mut count = [0; 8];
        self.file().read_exact(&mut count)?;
        Ok(format!("rung {}", u64::from_le_bytes(count)))
    }
}
