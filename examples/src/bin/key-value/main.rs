//! A durable key-value server. Each request is a line, and so is its reply:
//!
//! | Request | Reply |
//! |---|---|
//! | `set KEY VALUE` | `ok`, once the value would survive a power cut |
//! | `get KEY` | `value VALUE`, or `none` |
//! | `delete KEY` | `ok`, likewise |

mod store;

use dataplane_lib::*;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;
use store::Store;

const PORT: u16 = 7070;
const LOG_SIZE: u64 = 16 << 20;
const MAX_LINE: u64 = 64 << 10;

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("key-value: {error}");
    ExitCode::FAILURE
}

fn serve() -> Result<std::convert::Infallible, Box<dyn std::error::Error>> {
    let mut vsa = acquire_vsa("key-value")?;
    if vsa.size() == 0 {
        resize_vsa(&mut vsa, LOG_SIZE)?;
    }
    let store = Arc::new(Mutex::new(Store::open(assign_vsa(create_vsic()?, vsa)?)?));

    let queue = create_vnic()?.queue(0)?;
    let flags = Flags::RECEIVE | Flags::TRANSMIT | Flags::TCP;
    assign_filter(&queue, &create_filter(flags, &[], &[Endpoint::port(PORT)])?)?;
    let listener = Network::new(queue)?.listen(PORT)?;
    println!("serving on port {PORT}");

    loop {
        let (client, _) = listener.accept()?;
        let store = Arc::clone(&store);
        // An error ends that client's connection and nothing else.
        if let Err(error) = thread::Builder::new().spawn(move || converse(&client, &store)) {
            eprintln!("key-value: turned a client away: {error}");
        }
    }
}

fn converse(mut client: &TcpStream, store: &Mutex<Store>) -> io::Result<()> {
    let mut requests = BufReader::new(client);
    loop {
        let mut line = Vec::new();
        let len = requests.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)?;
        let reply = match str::from_utf8(&line).map(|line| line.strip_suffix('\n')) {
            Ok(Some(request)) => answer(request.trim_end_matches('\r'), &mut store.lock().unwrap()),
            _ if len as u64 == MAX_LINE => {
                return client.write_all(b"error: a line is over 64 KiB\n");
            }
            Ok(None) => return Ok(()),
            Err(_) => "error: a request is UTF-8 text".into(),
        };
        client.write_all((reply + "\n").as_bytes())?;
    }
}

fn answer(request: &str, store: &mut Store) -> String {
    let outcome = match request.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["get", key] => {
            return store.get(key).map_or("none".into(), |value| format!("value {value}"));
        }
        ["set", key, value] => store.put(key, Some(value)),
        ["delete", key] => store.put(key, None),
        _ => return "error: expected set KEY VALUE, get KEY or delete KEY".into(),
    };
    outcome.map_or_else(|error| format!("error: {error}"), |()| "ok".into())
}
