//! The config file.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::suggest;

const MAX_BYTES: u64 = 1 << 20;

/// By key: where it stands, and its values as they would be typed after a flag.
pub(super) type Entries = HashMap<String, (String, Vec<OsString>)>;

pub(super) fn read(path: &Path, keys: &[String]) -> Result<Entries> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read the config file {}", path.display()))?;
    ensure!(length as u64 <= MAX_BYTES, "{}: a config file may be at most 1 MiB", path.display());
    let options = serde_saphyr::options! { with_snippet: false };
    let document: Option<BTreeMap<String, Spanned<Value>>> =
        serde_saphyr::from_reader_with_options(&bytes[..], options).map_err(|error| {
            anyhow!("{}: {}", path.display(), error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;

    let mut entries = Entries::new();
    for (written, value) in document.unwrap_or_default() {
        let origin = format!("{} line {}", path.display(), value.referenced.line());
        let key = written.to_lowercase().replace('-', "_");
        ensure!(key != "token", "{origin}: the token does not belong in the config file; set FLEETMIND_TOKEN");
        ensure!(
            keys.contains(&key),
            "{origin}: {}",
            suggest::unknown("key", &written, keys.iter().map(String::as_str))
        );
        let Some(words) = words(&value.value) else { bail!("{origin}: `{written}` takes a value or a list of values") };
        if let Some((other, _)) = entries.insert(key.clone(), (origin.clone(), words)) {
            bail!("{origin}: `{key}` is also set at {other}");
        }
    }
    Ok(entries)
}

fn words(value: &Value) -> Option<Vec<OsString>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![text.trim().into()]),
        Value::Array(items) => items.iter().map(words).collect::<Option<Vec<_>>>().map(|lists| lists.concat()),
        // Labels.
        Value::Object(pairs) => {
            let pair =
                |(key, value): (&String, &Value)| Some(format!("{key}={}", words(value)?.pop()?.to_str()?).into());
            pairs.iter().map(pair).collect()
        }
        scalar => Some(vec![scalar.to_string().into()]),
    }
}
