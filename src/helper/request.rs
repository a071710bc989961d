//! All that the helper can be asked.
//!
//! A request is the protocol's version, a byte for its kind, a duration as two bytes of milliseconds, and then four bytes
//! for each pid. Numbers are little-endian. The client ends it by closing its side of the socket.

use std::time::Duration;

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 4;
pub const MOST_PIDS: usize = 64;
pub(super) const MOST_BYTES: usize = HEADER_BYTES + 4 * MOST_PIDS;
pub const LONGEST_PROFILE: Duration = Duration::from_secs(30);
/// The kernel's PID_MAX_LIMIT.
const HIGHEST_PID: u32 = 1 << 22;

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Firewall,
    DiskHealth,
    KernelStacks { threads: Vec<u32> },
    Samples { pids: Vec<u32>, duration: Duration },
}

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let (kind, duration, pids): (u8, _, &[u32]) = match self {
            Self::Firewall => (1, Duration::ZERO, &[]),
            Self::DiskHealth => (2, Duration::ZERO, &[]),
            Self::KernelStacks { threads } => (3, Duration::ZERO, threads),
            Self::Samples { pids, duration } => (4, *duration, pids),
        };
        let [low, high] = u16::try_from(duration.as_millis()).unwrap_or(u16::MAX).to_le_bytes();
        [VERSION, kind, low, high].into_iter().chain(pids.iter().flat_map(|pid| pid.to_le_bytes())).collect()
    }

    /// Only what [`Self::encode`] writes for a request within the limits is accepted.
    pub fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        const MALFORMED: &str = "that is no request";
        let (&[version, kind, low, high], rest) = bytes.split_first_chunk::<HEADER_BYTES>().ok_or(MALFORMED)?;
        if version != VERSION {
            return Err("it is of another release than the daemon; restart both");
        }
        let (pids, []) = rest.as_chunks::<4>() else { return Err(MALFORMED) };
        let pids: Vec<u32> = pids.iter().copied().map(u32::from_le_bytes).collect();
        if pids.len() > MOST_PIDS || pids.iter().any(|pid| !(1..=HIGHEST_PID).contains(pid)) {
            return Err(MALFORMED);
        }
        let duration = Duration::from_millis(u16::from_le_bytes([low, high]).into());
        match (kind, duration.is_zero(), pids.is_empty()) {
            (1, true, true) => Ok(Self::Firewall),
            (2, true, true) => Ok(Self::DiskHealth),
            (3, true, false) => Ok(Self::KernelStacks { threads: pids }),
            (4, false, false) if duration <= LONGEST_PROFILE => Ok(Self::Samples { pids, duration }),
            _ => Err(MALFORMED),
        }
    }

    pub(super) fn duration(&self) -> Duration {
        if let Self::Samples { duration, .. } = self { *duration } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_request_past_a_limit_is_refused() {
        let samples = |pids: Vec<u32>, milliseconds| {
            Request::decode(&Request::Samples { pids, duration: Duration::from_millis(milliseconds) }.encode()).is_ok()
        };
        assert!(samples(vec![1; MOST_PIDS], 30_000));
        // To perf_event_open, 0 is the caller and -1 is every process.
        for (pids, milliseconds) in [
            (vec![1; MOST_PIDS + 1], 1),
            (vec![1], 30_001),
            (vec![1], 0),
            (vec![], 1),
            (vec![0], 1),
            (vec![u32::MAX], 1),
        ] {
            assert!(!samples(pids, milliseconds));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_accepted_has_one_spelling(bytes in prop::collection::vec(prop_oneof![0..2u8, 0..6u8], 0..13)) {
            if let Ok(request) = Request::decode(&bytes) {
                prop_assert_eq!(request.encode(), bytes);
            }
        }

        #[test]
        fn a_request_within_the_limits_arrives_whole(pids in prop::collection::vec(1..=HIGHEST_PID, 1..=MOST_PIDS), milliseconds in 1..=30_000u64) {
            let request = Request::Samples { pids, duration: Duration::from_millis(milliseconds) };
            prop_assert_eq!(Request::decode(&request.encode()), Ok(request));
        }
    }
}
