//! Serves one page over HTTP, on a thread of its own, to clients that may be slow or senseless.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// One more pushes the oldest out, so that silent clients cannot keep a scraper waiting.
const MAX_CLIENTS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(30);
/// After an error such as running out of descriptors.
const REST: Duration = Duration::from_millis(100);

type Page = dyn Fn() -> Result<String, fmt::Error> + Send + Sync;

/// Dropping it ends the thread.
pub struct Server {
    _alive: oneshot::Sender<()>,
}

pub fn start(
    listener: std::net::TcpListener,
    page: impl Fn() -> Result<String, fmt::Error> + Send + Sync + 'static,
) -> io::Result<Server> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let (alive, ended) = oneshot::channel();
    runtime.spawn(accept(listener, Arc::new(page)));
    std::thread::Builder::new().spawn(move || runtime.block_on(ended))?;
    Ok(Server { _alive: alive })
}

async fn accept(listener: TcpListener, page: Arc<Page>) {
    let mut clients: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(REST).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_CLIENTS {
            clients.pop_front().inspect(tokio::task::JoinHandle::abort);
        }
        clients.push_back(tokio::spawn(tokio::time::timeout(PATIENCE, answer(stream, Arc::clone(&page)))));
        // A client that has sent its request is answered before a crowd behind it can push it out.
        tokio::task::yield_now().await;
    }
}

async fn answer(stream: TcpStream, page: Arc<Page>) -> io::Result<()> {
    let request = read_request(&stream).await?;
    let refusal = |status| (status, "perfx serves GET /metrics\n".to_owned());
    let (status, body) =
        match request.as_ref().map(|(method, path)| (method.as_str(), path.split('?').next())) {
            Some(("GET" | "HEAD", Some("/" | "/metrics"))) => {
                page().map_or_else(|_| refusal("500 Internal Server Error"), |text| ("200 OK", text))
            }
            Some(("GET" | "HEAD", _)) => refusal("404 Not Found"),
            Some(_) => refusal("405 Method Not Allowed"),
            None => refusal("400 Bad Request"),
        };
    let mut response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    if request.is_none_or(|(method, _)| method != "HEAD") {
        response.push_str(&body);
    }
    drop(body);
    let mut rest = response.as_bytes();
    while !rest.is_empty() {
        rest = &rest[stream.async_io(Interest::WRITABLE, || Ok(rustix::io::write(&stream, rest)?)).await?..];
    }
    Ok(())
}

/// The method and the path. `None` if it is no request, or too long.
async fn read_request(stream: &TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut bytes, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);
    while length < bytes.len() {
        let read = || Ok(rustix::io::read(stream, &mut bytes[length..])?);
        match stream.async_io(Interest::READABLE, read).await? {
            0 => break,
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) => {}
            Ok(_) => return Ok(request.method.map(str::to_owned).zip(request.path.map(str::to_owned))),
            Err(_) => break,
        }
    }
    Ok(None)
}
