//! Asks this host's own listeners for their certificates. Each handshake is finished and closed in good order, and no
//! application data is sent.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout_at;

use super::kit::network::{Network, Stream};
use super::kit::service_thread::ServiceThread;
use super::kit::tls::{Tls, TlsFiles, Verify};
use super::kit::{Address, Unmeasured, connect};
use crate::host::certificates::{Handshake, Protocol};

/// However many callers there are, a site is asked once in this time.
const KEPT_FOR: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 8;
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(2);
const LONGEST_GOODBYE: Duration = Duration::from_millis(200);
/// PostgreSQL's SSLRequest: its length, and its code.
const POSTGRES_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// What a listener sent, its own certificate first, or why it sent none.
pub type Served = Result<Vec<CertificateDer<'static>>, String>;

/// The lock is held during the handshakes, so that callers who come together share them.
static RECENT: LazyLock<Mutex<HashMap<Handshake, (Instant, Served)>>> = LazyLock::new(Mutex::default);
/// A thread may outlive its caller for a moment, so there is room for a second.
static THREADS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(2)));

/// Gives an answer for each handshake, in their order, by the deadline.
pub async fn served_certificates(handshakes: &[Handshake], deadline: Instant) -> Vec<Served> {
    let late = || Err("no answer in time".to_owned());
    let Ok(mut recent) = timeout_at(deadline.into(), RECENT.lock()).await else {
        return handshakes.iter().map(|_| late()).collect();
    };
    recent.retain(|_, (at, _)| at.elapsed() < KEPT_FOR);
    let mut new = Vec::new();
    for handshake in handshakes {
        // The entry is made first, so that a caller who keeps cancelling cannot repeat the handshake.
        recent.entry(handshake.clone()).or_insert_with(|| {
            new.push(handshake.clone());
            (Instant::now(), late())
        });
    }
    if !new.is_empty() {
        let answers = ask_all(new.clone(), deadline).await.unwrap_or_else(|why| vec![Err(why); new.len()]);
        recent.extend(new.into_iter().zip(answers).map(|(handshake, served)| (handshake, (Instant::now(), served))));
    }
    handshakes.iter().map(|handshake| recent.get(handshake).map_or_else(late, |(_, served)| served.clone())).collect()
}

async fn ask_all(handshakes: Vec<Handshake>, deadline: Instant) -> Result<Vec<Served>, String> {
    let permit = THREADS.clone().try_acquire_owned().map_err(|_| "earlier handshakes have not ended")?;
    let thread = ServiceThread { slots: Arc::new(Semaphore::new(AT_ONCE)), deadline, cannot_wait: true, permit };
    let answers = thread.with_network(async move |network: &Network| {
        let tls = TlsFiles::default().load(Verify::Nothing).map_err(|why| why.0)?;
        Ok(stream::iter(&handshakes).map(|handshake| ask(network, &tls, handshake)).buffered(AT_ONCE).collect().await)
    });
    answers.await.map_err(|failure| failure.to_string())?
}

async fn ask(network: &Network, tls: &Tls, handshake: &Handshake) -> Served {
    let now = tokio::time::Instant::now;
    if now() >= network.deadline {
        return Err("not tried: other listeners took all the time".into());
    }
    let shake_hands = async {
        let address = Address { host: handshake.address.ip().to_string(), port: Some(handshake.address.port()) };
        let mut stream = connect::client_first(network, &address).await?.stream;
        if handshake.protocol == Protocol::Postgres {
            request_tls(&mut stream).await?;
        }
        Ok::<_, Unmeasured>(tls.inspect(stream, handshake.server_name.as_ref().unwrap_or(&address.host)).await)
    };
    let result = timeout_at(network.deadline.min(now() + LONGEST_HANDSHAKE), shake_hands).await;
    let result = result.map_err(|_| "no answer in time")?.map_err(|why| why.0)?;
    let failure = match result.stream {
        Ok(stream) => {
            // The certificate is known by now, so a server that is slow to close changes nothing.
            let _ = timeout_at(network.deadline.min(now() + LONGEST_GOODBYE), close(stream)).await;
            "it presented no certificate".to_owned()
        }
        Err(why) => why.0,
    };
    // A server that wants a client's certificate has shown its own before it refuses.
    result.presented.map(|chain| [vec![chain.leaf], chain.others].concat()).ok_or(failure)
}

async fn request_tls(stream: &mut Box<dyn Stream>) -> Result<(), Unmeasured> {
    let failed = |error| Unmeasured::because("it did not answer the request for TLS", &error);
    stream.write_all(&POSTGRES_REQUEST).await.map_err(failed)?;
    match stream.read_u8().await.map_err(failed)? {
        b'S' => Ok(()),
        _ => Err(Unmeasured("it refuses TLS, though its config turns ssl on".into())),
    }
}

/// Reads to the end, since closing with unread bytes resets the connection, and servers log that.
async fn close(mut stream: Box<dyn Stream>) -> std::io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
