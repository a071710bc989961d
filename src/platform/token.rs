//! Where the bearer token comes from: the environment, or the state directory. Never a flag or the config file.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleetmind_actors::token::{DerivedKeys, Token};

use crate::config::settings::{Settings, variable};
use crate::platform::confine::make_state_dir;
use crate::text::decode;

pub const VARIABLE: &str = "FLEETMIND_TOKEN";
pub const PREVIOUS_VARIABLE: &str = "FLEETMIND_PREVIOUS_TOKEN";
const SHORTEST_EXPOSED_TOKEN: usize = 16;

#[derive(Clone)]
pub struct FoundToken {
    pub token: Token,
    /// Where the token was found, in words for a message.
    pub place: String,
}

pub fn from_variable(name: &str) -> Result<Option<FoundToken>> {
    let Some(text) = variable(name) else { return Ok(None) };
    let token =
        Token::parse(&decode(text.as_encoded_bytes())).with_context(|| format!("{name} is not a usable token"))?;
    Ok(Some(FoundToken { token, place: format!("the {name} environment variable") }))
}

pub fn path(settings: &Settings) -> Result<PathBuf> {
    Ok(settings.state_dir()?.join("token"))
}

pub fn previous_path(settings: &Settings) -> Result<PathBuf> {
    Ok(settings.state_dir()?.join("previous-token"))
}

/// The old token, which is still accepted while the token is being changed. Its file counts only beside the token's own.
pub fn previous(settings: &Settings) -> Result<Option<FoundToken>> {
    match from_variable(PREVIOUS_VARIABLE)? {
        None if variable(VARIABLE).is_none() => read(&previous_path(settings)?),
        found => Ok(found),
    }
}

pub fn find(settings: &Settings) -> Result<Option<FoundToken>> {
    match from_variable(VARIABLE)? {
        Some(found) => Ok(Some(found)),
        None => read(&path(settings)?),
    }
}

pub fn find_or_create(settings: &Settings) -> Result<FoundToken> {
    if let Some(found) = find(settings)? {
        return Ok(found);
    }
    let path = path(settings)?;
    let advice = || format!("cannot store a token in {} (pass --state-dir, or set {VARIABLE})", path.display());
    store(&path, &Token::generate()?).with_context(advice)?;
    read(&path)?.with_context(advice)
}

/// The token, for a command that prints it. It warns an ordinary user, whose own token is easily taken for that of the
/// host's service.
pub fn to_show(settings: &Settings) -> Result<Token> {
    let found = find_or_create(settings)?;
    if variable(VARIABLE).is_none() && settings.state_dir_of_service().is_some_and(|directory| directory.exists()) {
        let _ = writeln!(io::stderr(), "This goes by your own token, in {}. For the service's, use sudo.", found.place);
    }
    Ok(found.token)
}

/// The client token, which may call tools and watch the roster, but not join the fleet.
pub fn for_clients(settings: &Settings) -> Result<Token> {
    let token = to_show(settings)?;
    Ok(if token.is_client_token() { token } else { DerivedKeys::from(&token).client_token() })
}

fn read(path: &Path) -> Result<Option<FoundToken>> {
    let place = path.display().to_string();
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !rustix::process::geteuid().is_root() => {
            bail!("only root may read the token in {place}; use sudo, or set {VARIABLE}")
        }
        bytes => bytes.with_context(|| format!("cannot read the token in {place}"))?,
    };
    let token = Token::parse(&decode(&bytes))
        .with_context(|| format!("{place} is not a usable token (delete it to get a new one)"))?;
    Ok(Some(FoundToken { token, place }))
}

/// Writes the token to a temporary file of mode 0600 next to `path`, so that a rename can put it there whole.
fn write_temporary(path: &Path, token: &Token) -> io::Result<tempfile::NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    make_state_dir(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(file, "{}", token.expose())?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub(super) fn replace(path: &Path, token: &Token) -> io::Result<()> {
    write_temporary(path, token)?.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Stores the token unless the file exists. If another process was first, its token stays.
pub fn store(path: &Path, token: &Token) -> io::Result<()> {
    match write_temporary(path, token)?.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// Refuses a client token, and a short token if strangers could try guesses at it.
pub fn check_tokens<'t>(tokens: impl Iterator<Item = &'t FoundToken>, is_exposed: bool) -> Result<()> {
    for FoundToken { token, place } in tokens {
        ensure!(!token.is_client_token(), "the token in {place} is a client token, which cannot run a node");
        ensure!(
            !is_exposed || token.expose().len() >= SHORTEST_EXPOSED_TOKEN,
            "off loopback or on NATS a token needs {SHORTEST_EXPOSED_TOKEN} characters or more, and the one in {place} has fewer"
        );
    }
    Ok(())
}
