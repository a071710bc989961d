//! Limits the ways of logging in that a server may ask for. The driver would answer any, so the server's request is
//! inspected before the driver reads it.

use std::cell::Cell;
use std::error::Error;
use std::io;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::dsn::Dsn;
use crate::checks::kit::inspected_stream::InspectedStream;
use crate::checks::kit::network::{Connection, Stream};
use crate::checks::kit::tls::Tls;

/// A message's type and length, and the code of an authentication request.
const REQUEST_BYTES: usize = 9;
/// libpq's names, each with the code of its request. OAuth is asked for as SCRAM is, and the driver has none.
const METHODS: [(&str, Option<u8>); 7] = [
    ("none", Some(0)),
    ("password", Some(3)),
    ("md5", Some(5)),
    ("gss", Some(7)),
    ("sspi", Some(9)),
    ("scram-sha-256", Some(10)),
    ("oauth", None),
];

/// libpq's `require_auth`. An empty one allows every method.
#[derive(Clone, Debug, Default)]
pub struct RequireAuth {
    named: Vec<&'static str>,
    /// If true, only the named methods are allowed. If false, they are forbidden.
    is_allow_list: bool,
}

impl RequireAuth {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_allow_list = !text.is_empty() && !text.starts_with('!');
        let method = |word: &str| {
            let word = if is_allow_list { word } else { word.strip_prefix('!')? };
            METHODS.iter().map(|(name, _)| *name).find(|name| *name == word)
        };
        let named = text.split_terminator(',').map(method).collect::<Option<_>>().ok_or(
            "require_auth lists password, md5, scram-sha-256, gss, sspi, oauth or none, each with a ! or all without",
        )?;
        Ok(Self { named, is_allow_list })
    }

    fn judge(&self, message: &[u8], is_private: bool) -> Result<(), Declined> {
        let [b'R', _, _, _, _, 0, 0, 0, code] = *message else { return Ok(()) };
        let Some((method, _)) = METHODS.iter().find(|(_, own)| *own == Some(code)) else { return Ok(()) };
        if self.named.contains(method) != self.is_allow_list {
            return Err(Declined(format!("its method of logging in is {method}, which require_auth does not allow")));
        }
        if *method == "password" && !is_private && !self.is_allow_list {
            return Err(Declined(
                "it asks for the password in clear, and has not proved who it is, so none was sent; \
                 write sslmode=verify-full, or require_auth=password to send it all the same"
                    .into(),
            ));
        }
        Ok(())
    }
}

/// Why a server's request got no answer.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Declined(String);

impl Declined {
    pub fn within(error: &tokio_postgres::Error) -> Option<&Self> {
        error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
    }
}

type Plain = InspectedStream<Box<dyn Stream>>;
type Connector = <MakeRustlsConnect as MakeTlsConnect<Plain>>::TlsConnect;

/// Wraps the stream and the TLS connector for the driver, since the server's request may come in plain or in TLS.
pub fn guard(
    connection: Connection,
    name: &str,
    config: &Config,
    tls: &Tls,
    dsn: &Dsn,
) -> (Plain, GuardedTlsConnector) {
    let allowed = &dsn.require_auth;
    let Connection { stream, is_local, .. } = connection;
    let asks_for_tls =
        config.get_ssl_mode() != SslMode::Disable && config.get_ssl_negotiation() != SslNegotiation::Direct;
    // The server answers a request for TLS with one byte, and the driver takes any byte but S for a no.
    let (answer_bytes, own) = (usize::from(asks_for_tls), allowed.clone());
    let plain =
        InspectedStream::new(stream, answer_bytes + REQUEST_BYTES, move |first| match first.split_at(answer_bytes) {
            (b"S", _) => Ok(()),
            (_, message) => own.judge(message, is_local).map_err(io::Error::other),
        });
    let mut tls_config = tls.config.clone();
    // A server takes TLS that begins at once, with sslnegotiation=direct, only from a client that names the protocol.
    (tls_config.alpn_protocols, tls_config.enable_sni) = (vec![b"postgresql".to_vec()], dsn.sends_name);
    let Ok(connector) = MakeTlsConnect::<Plain>::make_tls_connect(&mut MakeRustlsConnect::new(tls_config), name);
    let is_private = is_local || tls.proves_identity();
    (plain, GuardedTlsConnector { connector, allowed: allowed.clone(), is_private, was_used: Rc::default() })
}

pub struct GuardedTlsConnector {
    connector: Connector,
    allowed: RequireAuth,
    is_private: bool,
    /// It is set once the server has agreed to TLS.
    pub was_used: Rc<Cell<bool>>,
}

impl TlsConnect<Plain> for GuardedTlsConnector {
    type Stream = InspectedStream<<Connector as TlsConnect<Plain>>::Stream>;
    type Error = io::Error;
    type Future = LocalBoxFuture<'static, io::Result<Self::Stream>>;

    fn connect(self, stream: Plain) -> Self::Future {
        let Self { connector, allowed, is_private, was_used } = self;
        was_used.set(true);
        let judge = move |message: &[u8]| allowed.judge(message, is_private).map_err(io::Error::other);
        async move { Ok(InspectedStream::new(connector.connect(stream).await?, REQUEST_BYTES, judge)) }.boxed_local()
    }
}

impl<S: TlsStream + Unpin> TlsStream for InspectedStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.inner.channel_binding()
    }
}
