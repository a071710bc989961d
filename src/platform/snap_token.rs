//! Keeps the token in the snap's config in step with the file, which is the one that counts.
//!
//! Any local user can read that config, so the token stays there only with `publish-token=true`, on a lone node.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use fleetmind_actors::token::Token;
use ring::digest::{SHA256, digest};
use serde_json::value::RawValue;

use super::token::{self, FoundToken};
use crate::config::settings::Settings;
use crate::platform::snap::Snap;
use crate::text::decode;

const TOKEN: &str = "token";
const PREVIOUS: &str = "previous-token";
const PUBLISH: &str = "publish-token";
/// Tells a token that was copied from the file from one that a person set. A revert brings back an old config, and
/// its copy must not replace a newer token.
const CHECKSUM: &str = "token-checksum";

/// A file with the checksum of the last token that was a fleet's. It outlasts a revert, as the config would not.
const FLEET_CHECKSUM_FILE: &str = "fleet-checksum";

/// The token settings in the snap's config, once they are validated.
pub struct SnapTokens<'s> {
    snap: &'s Snap,
    in_config: Option<Token>,
    /// The config's token is one that was copied from the file, or the config has neither token nor checksum.
    is_copy: bool,
    /// The previous token as it was set. Empty text asks to forget it.
    previous: Option<String>,
    may_publish: bool,
}

fn checksum(token: &Token) -> String {
    BASE64_STANDARD.encode(digest(&SHA256, token.expose().as_bytes()))
}

fn parse_configured(key: &str, text: &str) -> Result<FoundToken> {
    let token =
        Token::parse(&decode(text.as_bytes())).with_context(|| format!("the snap's {key} is not a usable token"))?;
    Ok(FoundToken { token, place: format!("the snap's {key}") })
}

impl<'s> SnapTokens<'s> {
    pub fn read(snap: &'s Snap) -> Result<Self> {
        let values = snap.get::<Box<RawValue>>(&[TOKEN, PREVIOUS, PUBLISH, CHECKSUM])?;
        // Values are read as raw JSON, since snapd takes a token of digits alone for a number.
        let text = |key| values.get(key).map(|raw| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.to_string()));
        let in_config = text(TOKEN).map(|text| parse_configured(TOKEN, &text)).transpose()?.map(|found| found.token);
        let may_publish = match text(PUBLISH).as_deref() {
            Some("true") => true,
            None | Some("" | "false") => false,
            Some(other) => bail!("the snap's {PUBLISH} is true or false, not `{other}`"),
        };
        let is_copy = in_config.as_ref().map(checksum) == text(CHECKSUM);
        Ok(Self { snap, in_config, is_copy, previous: text(PREVIOUS), may_publish })
    }

    /// The token and the previous one, as they will be once saved.
    pub fn in_force(&self, settings: &Settings) -> Result<(FoundToken, Option<FoundToken>)> {
        let in_config = self.in_config.as_ref().map(|token| parse_configured(TOKEN, token.expose())).transpose()?;
        let current = match in_config {
            Some(found) if !self.is_copy || token::find(settings)?.is_none() => found,
            _ => token::find_or_create(settings)?,
        };
        let previous = match self.previous.as_deref() {
            None => token::previous(settings)?,
            Some("") => None,
            Some(text) => Some(parse_configured(PREVIOUS, text)?),
        };
        Ok((current, previous))
    }

    pub fn is_published(&self) -> bool {
        self.in_config.is_some()
    }

    pub fn save(&self, settings: &Settings) -> Result<()> {
        let (FoundToken { token: current, .. }, previous) = self.in_force(settings)?;
        write_or_remove(&token::path(settings)?, Some(&current))?;
        if self.previous.is_some() {
            write_or_remove(&token::previous_path(settings)?, previous.as_ref().map(|found| &found.token))?;
            self.snap.control(&["unset", PREVIOUS])?;
        }
        let is_current = self.is_copy && self.in_config.as_ref().is_some_and(|copy| copy.expose() == current.expose());
        // A token that was ever a fleet's is never published: a node that has left still holds the token of all the
        // others.
        let checksum_file = settings.state_dir()?.join(FLEET_CHECKSUM_FILE);
        let current_checksum = Token::parse(&checksum(&current))?;
        if settings.fleet.is_on() {
            write_or_remove(&checksum_file, Some(&current_checksum))?;
        }
        let is_public = self.may_publish && !file_holds(&checksum_file, &current_checksum);
        if is_public && !is_current {
            let pair = |key, text: &str| format!("{key}={}", serde_json::Value::from(text));
            self.snap.control(&["set", &pair(TOKEN, current.expose()), &pair(CHECKSUM, &checksum(&current))])?;
        } else if !is_public && (self.in_config.is_some() || !self.is_copy) {
            self.snap.control(&["unset", TOKEN, CHECKSUM])?;
        }
        Ok(())
    }
}

fn file_holds(path: &Path, token: &Token) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.trim() == token.expose())
}

fn write_or_remove(path: &Path, token: Option<&Token>) -> Result<()> {
    let outcome = match token {
        Some(token) if file_holds(path, token) => Ok(()),
        Some(token) => token::replace(path, token),
        None if path.exists() => fs::remove_file(path),
        None => Ok(()),
    };
    outcome.with_context(|| format!("cannot write {}", path.display()))
}
