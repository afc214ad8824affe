//! An ordinary tokio server, which knows nothing of Arrakis. It answers every request with its argument.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const LONGEST_LINE: u64 = 8192;

fn main() -> std::io::Result<()> {
    let body = std::env::args().nth(1).unwrap_or_else(|| "hello".into()) + "\n";
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let reply = reply.leak().as_bytes();
    tokio::runtime::Builder::new_multi_thread().enable_io().build()?.block_on(async {
        let listener = TcpListener::bind("0.0.0.0:8000").await?;
        loop {
            tokio::spawn(serve(listener.accept().await?.0, reply));
        }
    })
}

async fn serve(stream: TcpStream, reply: &[u8]) -> std::io::Result<()> {
    let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
    while (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0 {
        if line == b"\r\n" {
            stream.write_all(reply).await?;
        }
        line.clear();
    }
    Ok(())
}
