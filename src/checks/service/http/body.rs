//! Looks for a text in a response's body, as a browser would show it.

use std::io::{self, Write};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, header};
use tokio::time::{Instant, timeout};

use crate::checks::kit::{ProbeError, Unmeasured};

const MAX_BODY_BYTES: usize = 1 << 20;
/// How long the rest of a body is read once it is of no more use.
const LONGEST_FINISH: Duration = Duration::from_millis(250);

/// It stops reading once it has found the text, so a stream that never ends can be checked too.
pub async fn contains(headers: &HeaderMap, body: &mut Incoming, text: &str) -> Result<bool, ProbeError> {
    let mut reader = Reader::new(headers, text)?;
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|error| Unmeasured::because("the body broke off", &error))?.into_data();
        if let Some(is_found) = reader.feed(&data.unwrap_or_default())? {
            return Ok(is_found);
        }
    }
    Ok(false)
}

/// Reads the rest of a body, since many servers log an error for a client that hangs up on them.
pub async fn finish(mut body: Incoming, deadline: Instant) {
    let longest = LONGEST_FINISH.min(deadline.saturating_duration_since(Instant::now()) / 2);
    // The findings are the same whether or not the body ends in time.
    let _ = timeout(longest, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// Unpacks a body and searches it. Some servers pack a body though they were asked not to.
enum Reader {
    Plain(Search),
    Gzip(MultiGzDecoder<Search>),
    Zlib(ZlibDecoder<Search>),
    Deflate(DeflateDecoder<Search>),
    /// `deflate` should mean zlib's format, but some servers leave its header out. The first byte tells which.
    ZlibOrDeflate(Search),
}

impl Reader {
    fn new(headers: &HeaderMap, text: &str) -> Result<Self, ProbeError> {
        let values = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let words = values.iter().flatten().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
        // Like browsers, this passes over a word that names no packing, such as `none` or `UTF-8`.
        let packings: Vec<&str> = words
            .filter_map(|word| {
                let known = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"];
                known.into_iter().find(|known| word.trim().eq_ignore_ascii_case(known))
            })
            .collect();
        let search = Search { spellings: spellings(headers, text), ..Search::default() };
        match packings[..] {
            [] => Ok(Self::Plain(search)),
            ["gzip" | "x-gzip"] => Ok(Self::Gzip(MultiGzDecoder::new(search))),
            ["deflate"] => Ok(Self::ZlibOrDeflate(search)),
            _ => Err(ProbeError::permanent(format!(
                "it packed its body with {} unasked, which FleetMind cannot unpack to look for expect_body",
                packings.join(" and ")
            ))),
        }
    }

    /// It gives whether the body has the text, once that is known.
    fn feed(&mut self, data: &[u8]) -> Result<Option<bool>, ProbeError> {
        if let (Self::ZlibOrDeflate(search), Some(first)) = (&mut *self, data.first()) {
            let search = std::mem::take(search);
            *self = match first & 0x0f {
                8 => Self::Zlib(ZlibDecoder::new(search)),
                _ => Self::Deflate(DeflateDecoder::new(search)),
            };
        }
        let pour = |writer: &mut dyn Write| writer.write_all(data).and_then(|()| writer.flush());
        let (poured, outcome) = match self {
            Self::Plain(search) | Self::ZlibOrDeflate(search) => (pour(search), search.outcome),
            Self::Gzip(decoder) => (pour(decoder), decoder.get_ref().outcome),
            Self::Zlib(decoder) => (pour(decoder), decoder.get_ref().outcome),
            Self::Deflate(decoder) => (pour(decoder), decoder.get_ref().outcome),
        };
        match (poured, outcome) {
            (Err(error), None) => {
                Err(ProbeError::Permanent(Unmeasured::because("its body cannot be unpacked", &error)))
            }
            _ => Ok(outcome),
        }
    }
}

/// The text in UTF-8, and in the character set that the response names.
fn spellings(headers: &HeaderMap, text: &str) -> Vec<Vec<u8>> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let label = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
    let mut all = vec![text.as_bytes().to_vec()];
    match label.and_then(|(_, label)| Encoding::for_label(label.trim().trim_matches('"').as_bytes())) {
        // A byte order mark overrides the label, so both orders are looked for.
        Some(encoding) if encoding == UTF_16LE || encoding == UTF_16BE => {
            all.extend([u16::to_le_bytes, u16::to_be_bytes].map(|order| text.encode_utf16().flat_map(order).collect()));
        }
        Some(encoding) => all.push(encoding.encode(text).0.into_owned()),
        None => {}
    }
    all.dedup();
    all
}

#[derive(Default)]
struct Search {
    spellings: Vec<Vec<u8>>,
    /// The end of what was searched so far, in which the text may begin.
    recent: Vec<u8>,
    searched_bytes: usize,
    outcome: Option<bool>,
}

impl Write for Search {
    /// It fails once the outcome is known, which stops the unpacking of a body that would grow without end.
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.outcome.is_some() {
            return Err(io::Error::other("the search is over"));
        }
        let longest = self.spellings.iter().map(Vec::len).max().unwrap_or_default();
        self.recent.drain(..self.recent.len().saturating_sub(longest));
        self.recent.extend(data);
        self.searched_bytes += data.len();
        let is_found = self.spellings.iter().any(|text| memchr::memmem::find(&self.recent, text).is_some());
        self.outcome = (is_found || self.searched_bytes >= MAX_BODY_BYTES).then_some(is_found);
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn packed(way: usize, plain: &[u8]) -> (&'static str, Vec<u8>) {
        let (name, mut encoder): (_, Box<dyn Read>) = match way {
            0 => ("UTF-8", Box::new(plain)),
            1 => ("GZIP", Box::new(GzEncoder::new(plain, Compression::fast()))),
            2 => ("deflate", Box::new(ZlibEncoder::new(plain, Compression::fast()))),
            _ => ("deflate", Box::new(DeflateEncoder::new(plain, Compression::fast()))),
        };
        let mut bytes = Vec::new();
        encoder.read_to_end(&mut bytes).unwrap();
        (name, bytes)
    }

    /// It gives `None` if the body cannot be read.
    fn found(name: header::HeaderName, value: &str, body: &[u8], piece_bytes: usize, text: &str) -> Option<bool> {
        let mut reader = Reader::new(&HeaderMap::from_iter([(name, value.parse().unwrap())]), text).ok()?;
        let outcome = body.chunks(piece_bytes).find_map(|piece| reader.feed(piece).transpose());
        outcome.unwrap_or(Ok(false)).ok()
    }

    #[test]
    fn what_cannot_be_unpacked_is_not_taken_to_lack_the_text() {
        for packing in ["br", "gzip, gzip", "gzip"] {
            assert_eq!(found(header::CONTENT_ENCODING, packing, b"this is not packed at all", 99, "x"), None);
        }
    }

    #[test]
    fn no_more_than_the_limit_is_unpacked() {
        let (name, body) = packed(1, &[&vec![0; 2 * MAX_BODY_BYTES][..], b"late"].concat());
        assert_eq!(found(header::CONTENT_ENCODING, name, &body, body.len(), "late"), Some(false));
    }

    #[test]
    fn the_text_is_found_in_the_bodys_own_character_set() {
        for (charset, body) in [("\"ISO-8859-1\"", &b"sant\xe9"[..]), ("utf-16", b"\xfe\xff\0t\0\xe9")] {
            assert_eq!(
                found(header::CONTENT_TYPE, &format!("text/html; Charset={charset}"), body, 1, "té"),
                Some(true)
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn neither_packing_nor_pieces_change_the_outcome(plain in "[ab]{0,60}", text in "[ab]{1,6}", way in 0..4usize, piece in 1..40usize) {
            let (name, body) = packed(way, plain.as_bytes());
            prop_assert_eq!(found(header::CONTENT_ENCODING, name, &body, piece, &text), Some(plain.contains(&text)));
        }
    }
}
