//! Signing orders. The constants are part of the wire protocol and of the stored file.

use std::collections::BTreeMap;
use std::sync::Arc;

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::token::hex;

const CONTEXT: &[u8] = b"fleetmind order 1\n";

/// An order as it is sent and stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedOrder {
    /// The order's JSON is kept as text, so that fields which only a newer version knows stay under the signature.
    pub(super) order: String,
    /// By key id. While a fleet changes its token there are two, since some nodes know only one of the keys.
    pub(super) signatures: BTreeMap<String, String>,
}

/// The key that one token gives.
#[derive(Clone)]
pub(crate) struct OrderKey {
    id: String,
    pair: Arc<Ed25519KeyPair>,
}

impl OrderKey {
    /// Returns `None` unless the seed has 32 bytes.
    pub fn from_seed(seed: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        Some(Self { id: hex(&pair.public_key().as_ref()[..8]), pair: Arc::new(pair) })
    }
}

impl SignedOrder {
    pub(super) fn new(order: String, keys: &[OrderKey]) -> Self {
        let text = [CONTEXT, order.as_bytes()].concat();
        let signatures = keys.iter().map(|key| (key.id.clone(), hex(key.pair.sign(&text).as_ref()))).collect();
        Self { order, signatures }
    }

    /// Returns the order under each of these keys and no other, provided that one of them has signed it.
    pub(super) fn signed_again(&self, keys: &[OrderKey]) -> Option<Self> {
        let text = [CONTEXT, self.order.as_bytes()].concat();
        let has_signed = |key: &OrderKey| {
            let signature = self.signatures.get(&key.id).and_then(|signature| from_hex(signature));
            let public_key = UnparsedPublicKey::new(&ED25519, key.pair.public_key().as_ref());
            signature.is_some_and(|signature| public_key.verify(&text, &signature).is_ok())
        };
        keys.iter().any(has_signed).then(|| Self::new(self.order.clone(), keys))
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    text.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}
