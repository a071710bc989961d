//! The files that packages have shipped, as the managers' databases record them.

use std::path::PathBuf;

use md5::{Digest, Md5};
use ring::digest;

use super::{dpkg_files, rpm};
use crate::answer::Gap;
use crate::host::{Cause, Host};

/// Says of a file's name, without its directory, whether its records are wanted.
pub type IsWanted<'w> = &'w dyn Fn(&[u8]) -> bool;

#[derive(Clone, Debug, PartialEq)]
pub struct ShippedFile {
    pub package: String,
    /// Where the manager put it. A directory on the way may be a link, as /bin is.
    pub path: PathBuf,
    /// The operator is meant to edit it.
    pub is_configuration: bool,
    pub content: Option<Content>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// The digest is in hexadecimal.
    Digest(Algorithm, String),
    Link(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

pub enum Hasher {
    Md5(Md5),
    Sha(Box<digest::Context>),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        Self::Sha(Box::new(digest::Context::new(match algorithm {
            Algorithm::Md5 => return Self::Md5(Md5::new()),
            Algorithm::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Algorithm::Sha256 => &digest::SHA256,
            Algorithm::Sha384 => &digest::SHA384,
            Algorithm::Sha512 => &digest::SHA512,
        })))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(hasher) => hasher.update(bytes),
            Self::Sha(hasher) => hasher.update(bytes),
        }
    }

    pub fn hexadecimal(self) -> String {
        let bytes = match self {
            Self::Md5(hasher) => hasher.finalize().to_vec(),
            Self::Sha(hasher) => hasher.finish().as_ref().to_vec(),
        };
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// Every record of a file with a wanted name. What could not be read is noted, and left out.
pub fn named(host: &Host, is_wanted: IsWanted) -> Vec<ShippedFile> {
    let what = "the files' packages";
    let mut of_managers = vec![dpkg_files::shipped_files(host, is_wanted), rpm::shipped_files(host, is_wanted)];
    of_managers.retain(|found| !found.as_ref().is_err_and(|error| error.is_missing()));
    if of_managers.is_empty() {
        host.note(Gap::absent(what, "not present: no database of dpkg or rpm", host.fix(&Cause::Missing)));
    }
    of_managers.into_iter().filter_map(|found| host.known(what, found)).flatten().collect()
}
