//! Parses a JSON message from a client or a peer, whatever carried it.

use serde::de::DeserializeOwned;

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    // A value of two bytes takes hundreds once it is parsed and passed on, so a limit on bytes alone would not bound
    // memory.
    if memchr::memchr3_iter(b',', b'[', b'{', bytes).nth(16_384).is_some() {
        return Err("a message may have at most 16,384 commas and opening brackets".into());
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("not JSON: it is not valid UTF-8".into());
    }
    serde_json::from_str(&text)
        .map_err(|error| if error.is_data() { error.to_string() } else { format!("not JSON: {error}") })
}
