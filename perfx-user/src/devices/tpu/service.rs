//! A client of the metrics service in the TPU's runtime: unary gRPC, on the loopback address.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use http::HeaderMap;
use prost::Message;
use tokio::net::TcpStream;

use crate::devices::backend::{Gap, Read};

const METHOD: &str = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric";
const PATIENCE: Duration = Duration::from_millis(800);
const MAX_REPLY_BYTES: usize = 64 << 10;

/// Device ids in their order, each with its value.
pub type Rows = Vec<(i64, f64)>;

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    metric_name: String,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    table: Option<Table>,
}

#[derive(Message)]
struct Table {
    #[prost(message, repeated, tag = "3")]
    rows: Vec<Row>,
}

#[derive(Message)]
struct Row {
    #[prost(message, optional, tag = "1")]
    attribute: Option<Attribute>,
    #[prost(message, optional, tag = "3")]
    gauge: Option<Gauge>,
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
struct Gauge {
    #[prost(double, optional, tag = "1")]
    real: Option<f64>,
    #[prost(int64, optional, tag = "2")]
    whole: Option<i64>,
}

/// The rows of each metric, from all the ports that answer: each process of a job has its own.
pub fn ask(ports: &[u16], metrics: &'static [&str]) -> Read<Vec<Read<Rows>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("perfx cannot open a connection: {error}"))?;
    let ask_in_time = |&port: &u16| {
        runtime.spawn(async move {
            let answer = tokio::time::timeout(PATIENCE, ask_one(port, metrics)).await;
            answer.unwrap_or_else(|_| {
                Err(format!("the runtime on port {port} did not answer within {PATIENCE:?}").into())
            })
        })
    };
    let tasks: Vec<_> = ports.iter().map(ask_in_time).collect();
    let answers = tasks
        .into_iter()
        .map(|task| runtime.block_on(task).unwrap_or_else(|error| Err(error.to_string().into())));
    let merge_metrics = |left: Vec<Read<Rows>>, right: Vec<Read<Rows>>| {
        left.into_iter()
            .zip(right)
            .map(|(left, right)| either(left, right, |left, right| [left, right].concat()))
            .collect()
    };
    let mut merged = answers
        .reduce(|left, right| either(left, right, merge_metrics))
        .ok_or("there is no port to ask")??;
    for rows in merged.iter_mut().flatten() {
        rows.sort_by_key(|(id, _)| *id);
    }
    Ok(merged)
}

fn either<T>(left: Read<T>, right: Read<T>, merge: impl FnOnce(T, T) -> T) -> Read<T> {
    match (left, right) {
        (Ok(left), Ok(right)) => Ok(merge(left, right)),
        (Err(_), Ok(only)) => Ok(only),
        (first, Err(_)) => first,
    }
}

async fn ask_one(port: u16, metrics: &[&str]) -> Read<Vec<Read<Rows>>> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
    let stream = stream.map_err(|_| {
        format!("no runtime listens on port {port}; one does only while a program uses the TPU")
    })?;
    let _only_slower = stream.set_nodelay(true);
    let mut settings = h2::client::Builder::new();
    settings.enable_push(false).max_header_list_size(16 << 10);
    let (client, connection) = settings.handshake(stream).await.map_err(broken)?;
    tokio::spawn(connection);
    let mut answers = Vec::new();
    for metric in metrics {
        answers.push(call(client.clone(), port, metric).await.and_then(|reply| decode(&reply)));
    }
    Ok(answers)
}

async fn call(client: SendRequest<Bytes>, port: u16, metric: &str) -> Read<Vec<u8>> {
    let message = Request { metric_name: metric.to_owned() }.encode_to_vec();
    // Not compressed, and the length.
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    let request = http::Request::post(format!("http://localhost:{port}{METHOD}"));
    let request = request
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())
        .map_err(broken)?;
    let (response, mut sending) =
        client.ready().await.map_err(broken)?.send_request(request, false).map_err(broken)?;
    sending.send_data(frame.into(), true).map_err(broken)?;

    let (head, mut body) = response.await.map_err(broken)?.into_parts();
    // A failure may come in the headers alone.
    if head.headers.contains_key("grpc-status") {
        check_status(&head.headers)?;
    }
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.map_err(broken)?;
        if reply.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(broken("its reply is over 64 KiB"));
        }
        reply.extend_from_slice(&chunk);
        body.flow_control().release_capacity(chunk.len()).map_err(broken)?;
    }
    check_status(&body.trailers().await.map_err(broken)?.unwrap_or_default())?;
    Ok(reply)
}

fn check_status(headers: &HeaderMap) -> Read<()> {
    match headers.get("grpc-status").and_then(|status| status.to_str().ok()?.parse::<u8>().ok()) {
        Some(0) => Ok(()),
        Some(14) => {
            Err("the runtime is not serving metrics; it does only while a program uses the TPU".into())
        }
        Some(status) => Err(format!("the runtime refused the request, with gRPC status {status}").into()),
        None => Err(broken("its reply has no gRPC status")),
    }
}

fn decode(reply: &[u8]) -> Read<Rows> {
    let message = match reply.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => message,
        _ => return Err(broken("its reply is not one plain gRPC message")),
    };
    let rows = Response::decode(message).map_err(broken)?.table.map(|table| table.rows).unwrap_or_default();
    if rows.is_empty() {
        return Err("the runtime has no figure for it".into());
    }
    let plain = |row: Row| {
        let gauge = row.gauge?;
        Some((row.attribute?.value?.device_id?, gauge.real.or(gauge.whole.map(|whole| whole as f64))?))
    };
    rows.into_iter()
        .map(plain)
        .collect::<Option<_>>()
        .ok_or_else(|| broken("a row lacks its device or its value"))
}

fn broken(cause: impl std::fmt::Display) -> Gap {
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

    /// HTTP/2's settings, the status 200, the data and the trailers.
    fn frames(reply: &[u8]) -> Vec<u8> {
        let frame = |kind: u8, flags: u8, stream: u8, body: &[u8]| {
            [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], body].concat()
        };
        let trailers = frame(1, 5, 1, b"\0\x0bgrpc-status\x010");
        [frame(4, 0, 0, b""), frame(1, 4, 1, b"\x88"), frame(0, 0, 1, reply), trailers].concat()
    }

    fn serve(listener: &TcpListener, frames: &[u8]) -> std::io::Result<()> {
        let (mut stream, mut request, mut byte) = (listener.accept()?.0, Vec::new(), [0]);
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
        let row = |id| Row {
            attribute: Some(Attribute { value: Some(AttributeValue { device_id: Some(id) }) }),
            gauge: Some(Gauge { real: Some(0.5), whole: Some(id) }),
        };
        let message = Response { table: Some(Table { rows: (0..4).map(row).collect() }) }.encode_to_vec();
        fuzz::run(2_000, |random| decode(&reply(&fuzz::bytes(random, &message))).is_ok());

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, sound) = (listener.local_addr().unwrap().port(), frames(&reply(&message)));
        fuzz::run(100, |random| {
            let spoilt = fuzz::bytes(random, &sound);
            let answer = std::thread::scope(|scope| {
                scope.spawn(|| serve(&listener, &spoilt));
                ask(&[port], &[METRIC])
            });
            // The client runs as a task, whose panic comes back as a reason.
            assert!(!format!("{answer:?}").contains("panicked"), "{answer:?}");
            answer.is_ok_and(|answers| answers[0].is_ok())
        });
    }
}
