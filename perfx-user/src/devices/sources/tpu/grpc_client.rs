//! A client of the metrics service in the TPU's runtime, which speaks gRPC on the loopback address.
//!
//! The client makes only one kind of call, with one request and one reply. For that, gRPC adds little to
//! HTTP/2 but a five-byte prefix on each message, so the client uses the `h2` crate directly. A gRPC library
//! would add dozens of crates.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use http::HeaderMap;
use prost::Message;
use tokio::net::TcpStream;

use crate::devices::reading::{NoValue, ReadResult};

const METHOD: &str = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric";
const QUERY_TIMEOUT: Duration = Duration::from_millis(800);
const MAX_REPLY_BYTES: usize = 64 << 10;
const STATUS_UNAVAILABLE: u8 = 14;

/// The value of one metric for each device, sorted by the runtime's device id.
pub type MetricRows = Vec<(i64, f64)>;

#[derive(Message)]
struct MetricRequest {
    #[prost(string, tag = "1")]
    metric_name: String,
}

#[derive(Message)]
struct MetricResponse {
    #[prost(message, optional, tag = "1")]
    table: Option<MetricTable>,
}

#[derive(Message)]
struct MetricTable {
    #[prost(message, repeated, tag = "3")]
    rows: Vec<MetricRow>,
}

#[derive(Message)]
struct MetricRow {
    #[prost(message, optional, tag = "1")]
    attribute: Option<Attribute>,
    #[prost(message, optional, tag = "3")]
    gauge: Option<GaugeValue>,
}

#[derive(Message)]
struct Attribute {
    #[prost(message, optional, tag = "2")]
    value: Option<AttributeValue>,
}

#[derive(Message)]
struct AttributeValue {
    #[prost(int64, optional, tag = "3")]
    device_id: Option<i64>,
}

#[derive(Message)]
struct GaugeValue {
    #[prost(double, optional, tag = "1")]
    real: Option<f64>,
    #[prost(int64, optional, tag = "2")]
    integer: Option<i64>,
}

/// Asks all `ports` in parallel, and returns each metric's rows, merged from the ports that answer. There can
/// be several ports because each process of a job serves its own devices on its own port.
pub fn query(ports: &[u16], metrics: &'static [&str]) -> ReadResult<Vec<ReadResult<MetricRows>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("perfx cannot open a connection: {error}"))?;
    let tasks: Vec<_> = ports.iter().map(|&port| runtime.spawn(query_port_in_time(port, metrics))).collect();
    let mut merged = None;
    for task in tasks {
        let reply = runtime.block_on(task).unwrap_or_else(|error| Err(error.to_string().into()));
        merged = Some(match merged {
            Some(earlier) => merge_results(earlier, reply, merge_metrics),
            None => reply,
        });
    }
    let mut merged = merged.ok_or("there is no port to ask")??;
    for rows in merged.iter_mut().flatten() {
        rows.sort_by_key(|(id, _)| *id);
    }
    Ok(merged)
}

/// Joins the rows that two ports gave for each metric.
fn merge_metrics(
    left: Vec<ReadResult<MetricRows>>,
    right: Vec<ReadResult<MetricRows>>,
) -> Vec<ReadResult<MetricRows>> {
    let concat = |left, right| [left, right].concat();
    left.into_iter().zip(right).map(|(left, right)| merge_results(left, right, concat)).collect()
}

/// Merges two values, or keeps the only one. If both failed, it keeps the first failure.
fn merge_results<T>(
    left: ReadResult<T>,
    right: ReadResult<T>,
    merge: impl FnOnce(T, T) -> T,
) -> ReadResult<T> {
    match (left, right) {
        (Ok(left), Ok(right)) => Ok(merge(left, right)),
        (Err(_), Ok(only)) => Ok(only),
        (first, Err(_)) => first,
    }
}

async fn query_port_in_time(port: u16, metrics: &[&str]) -> ReadResult<Vec<ReadResult<MetricRows>>> {
    match tokio::time::timeout(QUERY_TIMEOUT, query_port(port, metrics)).await {
        Ok(reply) => reply,
        Err(_) => Err(format!("the runtime on port {port} did not answer within {QUERY_TIMEOUT:?}").into()),
    }
}

async fn query_port(port: u16, metrics: &[&str]) -> ReadResult<Vec<ReadResult<MetricRows>>> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
    let stream = stream.map_err(|_| {
        format!("no runtime listens on port {port}; one does only while a program uses the TPU")
    })?;
    // If this fails, the requests are only slower.
    let _ = stream.set_nodelay(true);
    let mut settings = h2::client::Builder::new();
    settings.enable_push(false).max_header_list_size(16 << 10);
    let (client, connection) = settings.handshake(stream).await.map_err(protocol_error)?;
    tokio::spawn(connection);
    let mut replies = Vec::new();
    for metric in metrics {
        replies.push(call(client.clone(), port, metric).await.and_then(|reply| decode(&reply)));
    }
    Ok(replies)
}

/// Makes one gRPC call, and returns the reply with its framing.
async fn call(client: SendRequest<Bytes>, port: u16, metric: &str) -> ReadResult<Vec<u8>> {
    let message = MetricRequest { metric_name: metric.to_owned() }.encode_to_vec();
    // A gRPC message starts with a byte that says whether it is compressed, and then its length.
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    let request = http::Request::post(format!("http://localhost:{port}{METHOD}"));
    let request = request
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())
        .map_err(protocol_error)?;
    let (response, mut send_stream) =
        client.ready().await.map_err(protocol_error)?.send_request(request, false).map_err(protocol_error)?;
    send_stream.send_data(frame.into(), true).map_err(protocol_error)?;

    let (head, mut body) = response.await.map_err(protocol_error)?.into_parts();
    // A gRPC error may come in the headers, with no body and no trailers.
    if head.headers.contains_key("grpc-status") {
        check_status(&head.headers)?;
    }
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.map_err(protocol_error)?;
        if reply.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(protocol_error("its reply is over 64 KiB"));
        }
        reply.extend_from_slice(&chunk);
        body.flow_control().release_capacity(chunk.len()).map_err(protocol_error)?;
    }
    check_status(&body.trailers().await.map_err(protocol_error)?.unwrap_or_default())?;
    Ok(reply)
}

fn check_status(headers: &HeaderMap) -> ReadResult<()> {
    match headers.get("grpc-status").and_then(|status| status.to_str().ok()?.parse::<u8>().ok()) {
        Some(0) => Ok(()),
        Some(STATUS_UNAVAILABLE) => {
            Err("the runtime is not serving metrics; it does only while a program uses the TPU".into())
        }
        Some(status) => Err(format!("the runtime refused the request, with gRPC status {status}").into()),
        None => Err(protocol_error("its reply has no gRPC status")),
    }
}

fn decode(reply: &[u8]) -> ReadResult<MetricRows> {
    let message = match reply.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => message,
        _ => return Err(protocol_error("its reply is not one plain gRPC message")),
    };
    let rows = MetricResponse::decode(message)
        .map_err(protocol_error)?
        .table
        .map(|table| table.rows)
        .unwrap_or_default();
    if rows.is_empty() {
        return Err("the runtime has no figure for it".into());
    }
    let to_pair = |row: MetricRow| {
        let gauge = row.gauge?;
        Some((row.attribute?.value?.device_id?, gauge.real.or(gauge.integer.map(|integer| integer as f64))?))
    };
    rows.into_iter()
        .map(to_pair)
        .collect::<Option<_>>()
        .ok_or_else(|| protocol_error("a row lacks its device or its value"))
}

fn protocol_error(cause: impl std::fmt::Display) -> NoValue {
    format!("the runtime cannot be understood: {cause}").into()
}

#[cfg(test)]
mod tests {
    use std::io::{Read as _, Write as _};
    use std::net::{Shutdown, TcpListener};

    use super::*;
    use crate::fuzz;

    const METRIC: &str = "the.metric";

    fn reply(message: &[u8]) -> Vec<u8> {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
    }

    /// Returns a server's HTTP/2 frames: its settings, the status 200, the data and the trailers.
    fn frames(reply: &[u8]) -> Vec<u8> {
        let frame = |kind: u8, flags: u8, stream: u8, body: &[u8]| {
            [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], body].concat()
        };
        let trailers = frame(1, 5, 1, b"\0\x0bgrpc-status\x010");
        [frame(4, 0, 0, b""), frame(1, 4, 1, b"\x88"), frame(0, 0, 1, reply), trailers].concat()
    }

    fn serve(listener: &TcpListener, frames: &[u8]) -> std::io::Result<()> {
        let (mut stream, _) = listener.accept()?;
        let mut request = Vec::new();
        let mut byte = [0];
        while !request.ends_with(METRIC.as_bytes()) {
            stream.read_exact(&mut byte)?;
            request.extend(byte);
        }
        stream.write_all(frames)?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_end(&mut request).map(drop)
    }

    #[test]
    fn fuzz_tpu_replies() {
        let row = |id| MetricRow {
            attribute: Some(Attribute { value: Some(AttributeValue { device_id: Some(id) }) }),
            gauge: Some(GaugeValue { real: Some(0.5), integer: Some(id) }),
        };
        let message =
            MetricResponse { table: Some(MetricTable { rows: (0..4).map(row).collect() }) }.encode_to_vec();
        fuzz::run(2_000, |random| decode(&reply(&fuzz::bytes(random, &message))).is_ok());

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let valid = frames(&reply(&message));
        fuzz::run(100, |random| {
            let mutated = fuzz::bytes(random, &valid);
            let answer = std::thread::scope(|scope| {
                scope.spawn(|| serve(&listener, &mutated));
                query(&[port], &[METRIC])
            });
            // The client runs as a task, so a panic in it would come back as the reason for a failure.
            assert!(!format!("{answer:?}").contains("panicked"), "{answer:?}");
            answer.is_ok_and(|replies| replies[0].is_ok())
        });
    }
}
