//! Serves the metrics over HTTP on a thread of its own, within limits that no client can exceed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// When this many connections are open, a new one closes the oldest, so that idle clients cannot keep a
/// scraper waiting.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// How long a client has to send its request and to read the response.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after `accept` has failed, as it does when perfx is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Returns the text of the metrics as they are now.
type RenderMetrics = dyn Fn() -> Result<String, fmt::Error> + Send + Sync;

/// The handle of the server. Dropping it ends the thread and closes every connection.
pub struct Server {
    _shutdown: oneshot::Sender<()>,
}

pub fn start(
    listener: std::net::TcpListener,
    render: impl Fn() -> Result<String, fmt::Error> + Send + Sync + 'static,
) -> io::Result<Server> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let (shutdown, on_shutdown) = oneshot::channel();
    runtime.spawn(accept_connections(listener, Arc::new(render)));
    std::thread::Builder::new().spawn(move || runtime.block_on(on_shutdown))?;
    Ok(Server { _shutdown: shutdown })
}

async fn accept_connections(listener: TcpListener, render: Arc<RenderMetrics>) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve_connection(stream, Arc::clone(&render))));
        // Yielding lets a client that has sent its request be answered before a burst of later connections
        // gets its connection closed as the oldest.
        tokio::task::yield_now().await;
    }
}

/// Answers one request and closes the connection. hyper itself rejects a malformed or oversized request.
async fn serve_connection(stream: TcpStream, render: Arc<RenderMetrics>) {
    let service = service_fn(|request| {
        ready(Ok::<_, Infallible>(respond(request.method(), request.uri().path(), &*render)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        // A client may close its sending side once it has sent the request.
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A client that fails or is too slow harms only itself. It is not even logged, since writing to
    // stderr could block this thread.
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}

fn respond(method: &Method, path: &str, render: &RenderMetrics) -> Response<String> {
    let metrics = if method != Method::GET && method != Method::HEAD {
        Err(StatusCode::METHOD_NOT_ALLOWED)
    } else if path != "/" && path != "/metrics" {
        Err(StatusCode::NOT_FOUND)
    } else {
        render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let (status, body) = match metrics {
        Ok(text) => (StatusCode::OK, text),
        Err(status) => (status, "perfx serves GET /metrics\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
    headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};

    use super::*;

    const METRICS: &str = "perfx_calls_total 1\n";

    fn serve() -> (Server, SocketAddr) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        (start(listener, || Ok(METRICS.to_owned())).unwrap(), address)
    }

    /// Reads until the server closes the connection, which it must do well before its timeout.
    fn read_response(mut stream: &TcpStream) -> String {
        stream.set_read_timeout(Some(CONNECTION_TIMEOUT / 2)).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn send(address: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    #[test]
    fn each_request_gets_its_status_and_then_the_connection_is_closed() {
        let (_server, address) = serve();
        let endless = format!("{:a<MAX_REQUEST_BYTES$}", "GET / HTTP/1.1\r\nCookie: ");
        for (request, status) in [
            ("GET /metrics?x=1 HTTP/1.1\r\n\r\n", 200),
            ("GET / HTTP/1.1\r\nConnection: keep-alive\r\n\r\n", 200),
            ("GET /other HTTP/1.1\r\n\r\n", 404),
            ("POST /metrics HTTP/1.1\r\n\r\n", 405),
            ("\0\r\n\r\n", 400),
            (&endless, 431),
        ] {
            let response = read_response(&send(address, request));
            assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
            assert_eq!(response.ends_with(METRICS), status == 200);
        }
    }

    #[test]
    fn head_gives_the_length_without_the_body() {
        let (_server, address) = serve();
        let stream = send(address, "HEAD /metrics HTTP/1.1\r\n\r\n");
        stream.shutdown(Shutdown::Write).unwrap();
        let response = read_response(&stream);
        assert!(response.contains(&format!("Content-Length: {}\r\n", METRICS.len())), "{response}");
        assert!(response.ends_with("\r\n\r\n"));
    }

    #[test]
    fn a_request_pushes_out_the_oldest_silent_client() {
        let (_server, address) = serve();
        let silent: Vec<TcpStream> = (0..MAX_CONNECTIONS).map(|_| send(address, "")).collect();
        assert!(read_response(&send(address, "GET / HTTP/1.1\r\n\r\n")).ends_with(METRICS));
        assert_eq!(read_response(&silent[0]), "");
    }
}
