//! Accepts connections, detects whether each is plain or TLS, and hands it to the HTTP service.

use std::cell::Cell;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use actix_http::HttpService;
use actix_service::{Service, ServiceFactory, map_config};
use actix_web::dev::AppConfig;
use actix_web::middleware::Condition;
use actix_web::{App, web};
use actix_web_lab::middleware::CatchPanic;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tracing_actix_web::TracingLogger;

use super::ServerState;
use super::connection::{ConnectionInfo, Stream, Tls};
use super::open_connections::OpenConnections;
use super::request_span::RequestSpan;

const MAX_CONNECTIONS: u32 = 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an idle connection is kept. It is longer than clients keep theirs, so that one is never closed just as they
/// reuse it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// Time for a client that is still sending to read why it was refused.
const LINGER: Duration = Duration::from_secs(1);
/// A connection that was used this recently may be between two calls, and is not closed to free a descriptor.
const BETWEEN_CALLS: Duration = Duration::from_millis(500);
const TOO_MANY_CONNECTIONS: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Serves on the calling thread until `stop`, then waits up to `drain` for the requests that have begun.
pub async fn serve(
    listener: std::net::TcpListener,
    tls: Tls,
    state: ServerState,
    stop: impl Future<Output = ()>,
    drain: Duration,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // std may have asked for a backlog of only 128, which a burst of clients would overflow.
    rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
    let listener = TcpListener::from_std(listener)?;
    let (start_draining, draining) = watch::channel(());
    let state = web::Data::new(state);
    // This cell carries a connection's `Usage` into `on_connect_ext`. The service runs that hook within the call that
    // hands it the connection, so no other connection can come between.
    let arriving = Rc::new(Cell::new(None));
    let service = async |logs_requests: bool| {
        let app = App::new()
            .app_data(state.clone())
            .wrap(CatchPanic::default())
            .wrap(Condition::new(logs_requests, TracingLogger::<RequestSpan>::new()))
            .configure(super::routes);
        let (arrived, draining) = (arriving.clone(), draining.clone());
        let http = HttpService::build()
            .keep_alive(KEEP_ALIVE)
            .client_request_timeout(HEADER_TIMEOUT)
            .client_disconnect_timeout(LINGER)
            // A client that hangs up cancels its call.
            .h1_allow_half_closed(false)
            .graceful_shutdown_signal(move || {
                let mut draining = draining.clone();
                async move { draining.changed().await.unwrap_or_default() }
            })
            .on_connect_ext(move |stream: &Stream, data| {
                data.insert(ConnectionInfo::of(stream, arrived.take()));
            })
            .h1(map_config(app, |()| AppConfig::default()));
        http.new_service(()).await.map_err(|()| io::Error::other("the HTTP service did not start"))
    };
    // The logger generates a random id for each request even when it logs nothing. So it has a service of its own, which
    // takes the connections that arrive while the log is at debug level.
    let (quiet, logging) = (service(false).await?, service(true).await?);

    let shared = Rc::new((quiet, logging, tls, arriving));
    // Connections may use half of the file descriptors. The other half is left for the tools.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let connections = OpenConnections::new(u64::from(MAX_CONNECTIONS).min(descriptors / 2) as usize);
    let mut stop = pin!(stop);
    loop {
        let (stream, peer) = tokio::select! {
            () = &mut stop => break,
            connection = accept(&listener, &connections) => connection,
        };
        if !connections.make_room().await {
            // A new socket's send buffer is empty, so this write neither blocks nor is partial.
            drop(stream.into_std().and_then(|mut stream| stream.write(TOO_MANY_CONNECTIONS)));
            continue;
        }
        let (shared, mut draining) = (shared.clone(), start_draining.subscribe());
        connections.spawn(async move |usage| {
            let (quiet, logging, tls, arriving) = &*shared;
            let http = if tracing::enabled!(tracing::Level::DEBUG) { logging } else { quiet };
            let accepted = tokio::select! {
                accepted = tls.accept(stream, HEADER_TIMEOUT) => accepted.ok(),
                _ = draining.changed() => None,
            };
            if let Some(stream) = accepted {
                arriving.set(Some(usage));
                // An error is ignored, since it affects only this client's connection.
                let _ = http.call((stream, Some(peer))).await;
            }
        });
    }
    drop(listener);
    start_draining.send_replace(());
    if tokio::time::timeout(drain + LINGER, connections.until_empty()).await.is_err() {
        tracing::warn!("stopping with connections still open");
    }
    Ok(())
}

async fn accept(listener: &TcpListener, connections: &OpenConnections) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // An error is ignored, since this fails only on a connection that is already gone.
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            // The process is most likely out of descriptors, so an idle connection is closed to free one. An immediate
            // retry would only spin. `accept` gives this error even if no client is waiting, so recently used
            // connections are spared.
            Err(_) if connections.close_longest_idle(BETWEEN_CALLS) => {
                tokio::time::sleep(Duration::from_millis(1)).await
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
