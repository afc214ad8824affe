//! QEMU's machine protocol.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Qmp {
    socket: BufReader<UnixStream>,
    commands: u64,
}

impl Qmp {
    pub fn new(socket: UnixStream) -> Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket), commands: 0 })
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        if self.commands == 0 {
            self.exchange("qmp_capabilities", json!({}))?;
        }
        self.exchange(command, arguments)
    }

    fn exchange(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.commands += 1;
        let request = json!({ "execute": command, "arguments": arguments, "id": self.commands });
        self.socket.get_mut().write_all(request.to_string().as_bytes())?;
        for line in (&mut self.socket).lines() {
            let mut reply: Value = serde_json::from_str(&line.context("QEMU does not answer")?)?;
            if reply["id"] == self.commands {
                let answer = reply.get_mut("return").map(Value::take);
                return answer.with_context(|| {
                    format!("QEMU refused {command}: {}", reply["error"]["desc"])
                });
            }
        }
        bail!("QEMU has ended")
    }
}
