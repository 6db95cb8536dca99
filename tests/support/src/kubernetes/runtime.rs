//! Just enough CRI for a real kubelet to turn Ready, and to start and stop one Pod.

use std::os::unix::net;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::net::{UnixListener, UnixStream};

use super::Workload;
use super::protobuf::{Message, field};

const OK: &str = "0";
const UNIMPLEMENTED: &str = "12";

/// Serves gRPC on a new Unix socket until the process ends.
pub fn serve_container_runtime(socket: &str) -> Workload {
    let workload = Workload::default();
    let shared = workload.clone();
    let listener = net::UnixListener::bind(socket).expect("a socket for the runtime");
    listener.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let listener = UnixListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, shared.clone()));
            }
        });
    });
    workload
}

async fn serve(stream: UnixStream, workload: Workload) -> Result<(), h2::Error> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some(call) = connection.accept().await {
        let (request, response) = call?;
        tokio::spawn(answer(request, response, workload.clone()));
    }
    Ok(())
}

async fn answer(
    mut request: Request<RecvStream>,
    mut response: SendResponse<Bytes>,
    workload: Workload,
) -> Result<(), h2::Error> {
    let mut body = Vec::new();
    while let Some(chunk) = request.body_mut().data().await {
        let chunk = chunk?;
        body.extend_from_slice(&chunk);
        request
            .body_mut()
            .flow_control()
            .release_capacity(chunk.len())?;
    }
    let head = Response::builder().header("content-type", "application/grpc");
    let mut stream = response.send_response(head.body(()).unwrap(), false)?;
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    // Five bytes frame the message.
    let reply = reply(method).or_else(|| workload.reply(method, &Message::parse(&body[5..])));
    while method == "StopContainer" && workload.is_running() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let status = match reply {
        Some(message) => {
            let length = (message.len() as u32).to_be_bytes();
            stream.send_data([&[0][..], &length, &message].concat().into(), false)?;
            OK
        }
        None => UNIMPLEMENTED,
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static(status));
    stream.send_trailers(trailers)
}

/// The messages of `runtime.v1`, in protobuf.
fn reply(method: &str) -> Option<Vec<u8>> {
    const FIELD_2_IS_TRUE: &[u8] = &[0x10, 1];
    let condition = |name: &[u8]| field(1, &[&field(1, name), FIELD_2_IS_TRUE].concat());
    Some(match method {
        "Version" => [
            field(1, b"0.1.0"),
            field(2, b"empty"),
            field(3, b"1.0.0"),
            field(4, b"v1"),
        ]
        .concat(),
        "Status" => field(
            1,
            &[condition(b"RuntimeReady"), condition(b"NetworkReady")].concat(),
        ),
        "ImageFsInfo" => field(1, &field(2, &field(1, b"/var/lib"))),
        "ListImages" => Vec::new(),
        _ => return None,
    })
}
