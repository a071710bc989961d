//! TLS between a node and a caller that has a token. The node proves that it knows the token before the caller sends
//! it.

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::authority::{Authority, Issued, NodeVerifier, TlsError};
use super::{DerivedKeys, Token};
use crate::mesh::{crypto_provider, x25519_only_provider};

/// Which token a caller has, and so which authority it trusts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Token,
    ClientToken,
}

impl TokenKind {
    /// Returns the name that the caller offers in ALPN. The connection then carries HTTP/1.1.
    fn protocol(self) -> &'static [u8] {
        match self {
            Self::Token => b"fleetmind-token/1",
            Self::ClientToken => b"fleetmind-client/1",
        }
    }

    pub fn from_protocol(offered: &[u8]) -> Option<Self> {
        [Self::Token, Self::ClientToken].into_iter().find(|token_kind| token_kind.protocol() == offered)
    }

    /// Builds the node's TLS configuration for callers with this kind of token.
    pub(super) fn server(
        self,
        current: &DerivedKeys,
        previous: Option<&DerivedKeys>,
    ) -> Result<Arc<ServerConfig>, TlsError> {
        let authority = |derived: &DerivedKeys| match self {
            Self::Token => Authority::of_fleet(derived),
            Self::ClientToken => Authority::of_clients(&derived.client_token()),
        };
        let Issued { chain, key } = authority(current)?.issue(previous.map(authority).transpose()?.as_ref())?;
        let mut config = ServerConfig::builder_with_provider(x25519_only_provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![self.protocol().into()], 0);
        Ok(Arc::new(config))
    }
}

/// Builds the caller's TLS configuration. It also trusts the authorities in `others`, for the name that it dials. With
/// a full token, this blocks for a good part of a second.
pub fn tls_for_caller(token: &Token, others: RootCertStore) -> Result<Arc<ClientConfig>, TlsError> {
    let (token_kind, authority) = match token.is_client_token() {
        true => (TokenKind::ClientToken, Authority::of_clients(token)?),
        false => (TokenKind::Token, Authority::of_fleet(&DerivedKeys::from(token))?),
    };
    let mut config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(NodeVerifier::new(authority.roots(None)?, others)?)
        .with_no_client_auth();
    // A proxy may refuse a client with which it has no protocol in common.
    config.alpn_protocols = vec![token_kind.protocol().into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, Connection, ServerConnection};

    use super::*;

    fn shakes_hands(caller: &Token, node: &Arc<ServerConfig>) -> bool {
        let config = tls_for_caller(caller, RootCertStore::empty()).unwrap();
        // ALPN is turned off so that only the certificate decides: an impostor would agree to any protocol.
        let mut node = ServerConfig::clone(node);
        node.alpn_protocols.clear();
        let mut sides: [Connection; 2] = [
            ClientConnection::new(config, "192.0.2.10".try_into().unwrap()).unwrap().into(),
            ServerConnection::new(node.into()).unwrap().into(),
        ];
        // This also tests that the handshake takes no extra round trip: four turns are too few if the node asks for a
        // different key exchange than the caller offered.
        for _ in 0..4 {
            let mut bytes = Vec::new();
            while sides[0].wants_write() {
                sides[0].write_tls(&mut bytes).unwrap();
            }
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                sides[1].read_tls(&mut rest).unwrap();
                if sides[1].process_new_packets().is_err() {
                    return false;
                }
            }
            sides.swap(0, 1);
        }
        sides.iter().all(|side| !side.is_handshaking())
    }

    #[test]
    fn a_caller_trusts_only_the_authority_of_its_own_token() {
        let [new, old, other] = ["new", "old", "other"].map(|text| Token::parse(text).unwrap());
        let [of_new, of_old, of_other] = [&new, &old, &other].map(DerivedKeys::from);
        let for_token = TokenKind::Token.server(&of_new, Some(&of_old)).unwrap();
        let for_clients = TokenKind::ClientToken.server(&of_new, Some(&of_old)).unwrap();
        for (caller, node, is_trusted) in [
            (&new, &for_token, true),
            (&old, &for_token, true),
            (&other, &for_token, false),
            (&of_new.client_token(), &for_clients, true),
            (&of_old.client_token(), &for_clients, true),
            (&of_other.client_token(), &for_clients, false),
            // Otherwise a client could pose as a node, and be sent the full token.
            (&new, &for_clients, false),
        ] {
            assert_eq!(shakes_hands(caller, node), is_trusted, "{}", caller.expose());
        }
    }
}
