//! Tells whether a file's bytes have changed, without keeping anything by which a hidden value could be guessed.

use std::sync::LazyLock;

use ring::hmac;
use ring::rand::SystemRandom;

use super::readable::ReadableFile;

/// It is made anew by each process, and is never stored.
static KEY: LazyLock<Option<hmac::Key>> =
    LazyLock::new(|| hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).ok());

/// An HMAC of a file's path and bytes. Only those that one process has made can be compared.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(file: &ReadableFile) -> Option<Self> {
        let mut context = hmac::Context::with_key(KEY.as_ref()?);
        context.update(file.path.as_os_str().as_encoded_bytes());
        context.update(&[0]);
        let (mut buffer, mut offset) = ([0; 8192], 0);
        while let length @ 1.. = file.read_at(offset, &mut buffer).ok()? {
            context.update(&buffer[..length]);
            offset += length as u64;
        }
        Some(Self(u64::from_le_bytes(*context.sign().as_ref().first_chunk()?)))
    }

    pub fn id(self) -> String {
        format!("{:016x}", self.0)
    }
}
