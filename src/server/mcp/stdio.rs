//! The stdio transport: one message per line.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdin, Stdout};
use tokio::sync::mpsc;

use super::message::{INVALID_REQUEST, RpcError};
use super::{MAX_MESSAGE_BYTES, Notifier, Reply, parse};

/// With this many requests unanswered, no more are read.
const MAX_IN_FLIGHT: usize = 64;
const NOTIFICATIONS_WAITING: usize = 64;
/// Once the server is told to stop, a client has this long to take each line.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until the input ends or `stop` comes, then finishes the calls that have begun. After `stop`, a client that
/// does not read its replies is not waited for.
pub async fn serve(
    answer: impl AsyncFn(Value, &Notifier) -> Option<Reply>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let stop = stop.shared();
    let (notifier, mut notifications) = mpsc::channel(NOTIFICATIONS_WAITING);
    let read = async |mut input| Some((next_message(&mut input).await.transpose()?, input));
    let mut messages = pin!(stream::unfold(BufReader::new(tokio::io::stdin()), read).take_until(stop.clone()));
    let mut output = tokio::io::stdout();
    let mut write = async |line: Vec<u8>| {
        let given_up = stop.clone().then(|()| tokio::time::sleep(LAST_WRITE_TIMEOUT));
        tokio::select! {
            written = write_line(&mut output, line) => written,
            // This is how a client that has gone is reported too, and it is no failure.
            () = given_up => Err(io::Error::from(io::ErrorKind::BrokenPipe)),
        }
    };
    let mut in_flight = FuturesUnordered::new();
    let mut handles: Vec<(u64, Value, AbortHandle)> = Vec::new();
    let mut serial = 0;
    let mut is_open = true;
    loop {
        tokio::select! {
            message = messages.next(), if is_open && in_flight.len() < MAX_IN_FLIGHT => match message.transpose()? {
                None => is_open = false,
                Some(Ok(message)) if message["method"] == "notifications/cancelled" => {
                    let named = |id: &Value| !id.is_null() && *id == message["params"]["requestId"];
                    handles.iter().filter(|(_, id, _)| named(id)).for_each(|(.., handle)| handle.abort());
                }
                Some(Err(error)) => write(error.reply(Some(&Value::Null)).body).await?,
                Some(Ok(message)) => {
                    serial += 1;
                    let id = message["id"].clone();
                    let (reply, handle) = abortable(answer(message, &notifier));
                    handles.push((serial, id, handle));
                    in_flight.push(reply.map(move |reply| (serial, reply)));
                }
            },
            Some((finished, reply)) = in_flight.next() => {
                handles.retain(|(serial, ..)| *serial != finished);
                // Progress must not come after its reply.
                while let Ok(notification) = notifications.try_recv() {
                    write(notification.into_bytes()).await?;
                }
                if let Ok(Some(reply)) = reply {
                    write(reply.body).await?;
                }
            }
            Some(notification) = notifications.recv(), if !in_flight.is_empty() => {
                write(notification.into_bytes()).await?;
            }
            else => return Ok(()),
        }
    }
}

async fn write_line(output: &mut Stdout, mut line: Vec<u8>) -> io::Result<()> {
    line.push(b'\n');
    output.write_all(&line).await?;
    output.flush().await
}

/// Skips blank lines. A line that is too long is dropped as it is read, and becomes an error.
async fn next_message(input: &mut BufReader<Stdin>) -> io::Result<Option<Result<Value, RpcError>>> {
    let mut line = Vec::new();
    let mut is_too_long = false;
    loop {
        line.clear();
        let length = input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        if length > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
            is_too_long = true;
        } else if is_too_long {
            return Ok(Some(Err(RpcError::bad_request(INVALID_REQUEST, "a message may be at most 1 MiB"))));
        } else if length == 0 {
            return Ok(None);
        } else if !line.trim_ascii().is_empty() {
            return Ok(Some(parse(&line)));
        }
    }
}
