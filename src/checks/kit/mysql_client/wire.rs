//! MySQL's packets, and queries in its text protocol.
//!
//! No driver is used, since the drivers connect and set up TLS themselves. With one, nothing could bound what is
//! received, see a request for the password before it is answered, or finish a handshake with a server that is not
//! trusted.

use std::io;

use mysql_common::io::ParseBuf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::checks::kit::network::{MAX_RECEIVED_BYTES, Stream};

pub const OK: u8 = 0;
/// This byte ends a list of packets. It also begins a request to log in another way.
pub const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
const NULL: u8 = 0xfb;
const PROTOCOL_VERSION: u8 = 10;
const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;
pub const GREETING_START_BYTES: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message} (error {code})")]
    Server { code: u16, message: String },
    #[error("it closed the connection")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
    #[error("its answer is not MySQL's")]
    Malformed,
    #[error("its answer is larger than {} MiB", MAX_RECEIVED_BYTES >> 20)]
    TooLarge,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Closed } else { Self::Io(error) }
    }
}

/// The name and the value of each column that is not NULL.
pub type Row = Vec<(String, String)>;

/// A greeting is a short packet with the sequence number 0. It starts with the protocol's version, and a digit of the
/// server's.
pub fn starts_greeting(bytes: &[u8]) -> bool {
    matches!(bytes, [_, 0..4, 0, 0, PROTOCOL_VERSION, b'0'..=b'9', ..])
}

/// Whether the server sent an error in place of its greeting. MariaDB may give that packet the sequence number 1.
pub fn starts_refusal(bytes: &[u8]) -> bool {
    matches!(bytes, [_, 0..4, 0, 0 | 1, ERROR, _, ..])
}

pub struct Greeting {
    pub capabilities: u32,
    pub nonce: Vec<u8>,
    pub plugin: Vec<u8>,
}

impl Greeting {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let mut rest = ParseBuf(until_nul(packet.strip_prefix(&[PROTOCOL_VERSION])?).1);
        let _connection_id = rest.checked_eat(4)?;
        let nonce = &rest.checked_eat(9)?[..8];
        let low = rest.checked_eat_u16_le()?;
        let _collation_and_status = rest.checked_eat(3)?;
        let high = rest.checked_eat_u16_le()?;
        let nonce_bytes = usize::from(rest.checked_eat(11)?[0]);
        let more_nonce = &rest.checked_eat(nonce_bytes.saturating_sub(8).max(13))?[..12];
        Some(Self {
            capabilities: u32::from(high) << 16 | u32::from(low),
            nonce: [nonce, more_nonce].concat(),
            plugin: until_nul(rest.0).0.to_vec(),
        })
    }
}

/// What comes before the first NUL, and what comes after.
pub fn until_nul(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(0, bytes).map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + 1..]))
}

pub struct Wire {
    pub stream: Box<dyn Stream>,
    /// The number of the next packet.
    sequence: u8,
    /// Bytes that may still be received.
    allowance: usize,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, sequence: 0, allowance: MAX_RECEIVED_BYTES as usize }
    }

    /// A packet that reports an error is an `Err`.
    pub async fn receive(&mut self) -> Result<Vec<u8>, Error> {
        let [low, middle, high, sequence] = self.stream.read_u32_le().await?.to_le_bytes();
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        self.allowance = self.allowance.checked_sub(length + 4).ok_or(Error::TooLarge)?;
        self.sequence = sequence.wrapping_add(1);
        let mut packet = vec![0; length];
        self.stream.read_exact(&mut packet).await?;
        let [ERROR, low, high, ref said @ ..] = packet[..] else { return Ok(packet) };
        // The SQL state (`#` and five characters) is optional: a server sends it only after the client has declared
        // support for it.
        let message = said.strip_prefix(b"#").and_then(|state| state.get(5..)).unwrap_or(said);
        Err(Error::Server { code: u16::from_le_bytes([low, high]), message: String::from_utf8_lossy(message).into() })
    }

    pub async fn send(&mut self, packet: &[u8]) -> Result<(), Error> {
        let [low, middle, high, _] = (packet.len() as u32).to_le_bytes();
        self.stream.write_all(&[&[low, middle, high, self.sequence], packet].concat()).await?;
        self.sequence = self.sequence.wrapping_add(1);
        Ok(self.stream.flush().await?)
    }

    pub async fn query(&mut self, statement: &str) -> Result<Vec<Row>, Error> {
        self.sequence = 0;
        self.send(&[&[COM_QUERY], statement.as_bytes()].concat()).await?;
        match self.receive().await?.first() {
            Some(&OK) => return Ok(Vec::new()),
            // In this position, the byte that means NULL starts a request for a local file, which is refused.
            None | Some(&NULL) => return Err(Error::Malformed),
            Some(_) => {}
        }
        let (mut columns, mut rows) = (Vec::new(), Vec::new());
        // Each row repeats the names, so it can take far more memory than its packet.
        let mut room = MAX_RECEIVED_BYTES as usize;
        let mut spend = |bytes: usize| {
            room = room.checked_sub(bytes + size_of::<(String, String)>()).ok_or(Error::TooLarge)?;
            Ok::<_, Error>(())
        };
        while let Some(packet) = self.next_in_list().await? {
            let mut definition = ParseBuf(&packet);
            // The column's name comes after its catalog, its schema and two names of its table.
            let name = std::iter::from_fn(|| definition.checked_eat_lenenc_str()).nth(4).ok_or(Error::Malformed)?;
            spend(name.len())?;
            columns.push(String::from_utf8_lossy(name).into_owned());
        }
        while let Some(packet) = self.next_in_list().await? {
            let (mut values, mut row) = (ParseBuf(&packet), Row::new());
            spend(0)?;
            for name in &columns {
                let is_null = values.0.first() == Some(&NULL);
                let value = values.checked_eat_lenenc_str().ok_or(Error::Malformed)?;
                if !is_null {
                    spend(name.len() + value.len())?;
                    row.push((name.clone(), String::from_utf8_lossy(value).into_owned()));
                }
            }
            rows.push(row);
        }
        Ok(rows)
    }

    async fn next_in_list(&mut self) -> Result<Option<Vec<u8>>, Error> {
        Ok(Some(self.receive().await?).filter(|packet| packet.first() != Some(&END) || packet.len() >= 9))
    }

    /// Without a goodbye, the server logs an aborted connection.
    pub async fn quit(mut self) {
        self.sequence = 0;
        // An error is ignored, since the findings are valid whether or not the server receives the goodbye.
        let _ = self.send(&[COM_QUIT]).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn answer(packets: &[Vec<u8>]) -> Result<Vec<Row>, Error> {
        let framed = packets.iter().flat_map(|packet| [&(packet.len() as u32).to_le_bytes()[..], packet].concat());
        let stream = tokio::io::join(io::Cursor::new(framed.collect::<Vec<u8>>()), tokio::io::sink());
        Wire::new(Box::new(stream)).query("SHOW").now_or_never().unwrap()
    }

    #[test]
    fn short_rows_under_a_long_name_keep_to_the_cap() {
        let column = [&[0, 0, 0, 0, 250][..], &[b'n'; 250]].concat();
        let rows = |count| {
            answer(&[vec![vec![1], column.clone(), vec![END]], vec![vec![1, b'x']; count], vec![vec![END]]].concat())
        };
        assert_eq!(rows(2).unwrap(), vec![vec![("n".repeat(250), "x".to_owned())]; 2]);
        assert!(matches!(rows(20_000), Err(Error::TooLarge)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_packets_cause_a_panic(packets in prop::collection::vec(
            prop::collection::vec(prop_oneof![0..3u8, 0xfa..=0xffu8, Just(PROTOCOL_VERSION)], 0..60), 0..6,
        )) {
            let _ = answer(&packets);
            packets.iter().for_each(|packet| drop(Greeting::parse(&[&[PROTOCOL_VERSION], &packet[..]].concat())));
        }
    }
}
