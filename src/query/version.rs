//! Versions, in the order that their package managers give them.

use std::borrow::Cow;
use std::cmp::Ordering;

use rpm_version::Evr;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    Dpkg,
    Rpm,
    /// The version of a kernel, a system or firmware. It has parts between hyphens, each in dpkg's order.
    Plain,
    /// A firmware's date, which SMBIOS writes as MM/DD/YYYY. A caller may also write YYYY, YYYY-MM or YYYY-MM-DD.
    Date,
}

impl Scheme {
    /// A snap's version is free text, which is ordered as Debian's are.
    pub(super) fn of_manager(manager: Option<&str>) -> Self {
        if manager == Some("rpm") { Self::Rpm } else { Self::Dpkg }
    }

    fn compare(self, a: &str, b: &str) -> Ordering {
        let ((a_epoch, a), (b_epoch, b)) = (self.split(a), self.split(b));
        let epochs = self.compare_part(a_epoch.unwrap_or("0"), b_epoch.unwrap_or("0"));
        epochs.then_with(|| self.compare_parts(&a, &b, a.len().max(b.len())))
    }

    /// An epoch or a revision that `wanted` leaves out is not compared, since an advisory seldom gives either.
    pub(super) fn compare_to_wanted(self, version: &str, wanted: &str) -> Ordering {
        let ((epoch, parts), (wanted_epoch, wanted)) = (self.split(version), self.split(wanted));
        let epochs = wanted_epoch.map_or(Ordering::Equal, |wanted| self.compare_part(epoch.unwrap_or("0"), wanted));
        epochs.then_with(|| self.compare_parts(&parts, &wanted, wanted.len()))
    }

    /// The epoch, and the parts that follow it.
    fn split(self, text: &str) -> (Option<&str>, Vec<&str>) {
        // Snaps and firmware write v1.2, which would otherwise come after every number.
        let bare = text.strip_prefix(['v', 'V']).filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let text = bare.filter(|_| self != Self::Rpm).unwrap_or(text);
        if let (Self::Date, [month, day, year]) = (self, &text.split('/').collect::<Vec<_>>()[..]) {
            return (None, vec![year, month, day]);
        }
        if matches!(self, Self::Plain | Self::Date) {
            return (None, text.split('-').collect());
        }
        let is_number = |epoch: &str| !epoch.is_empty() && epoch.bytes().all(|byte| byte.is_ascii_digit());
        let with_epoch = text.split_once(':').filter(|(epoch, _)| is_number(epoch));
        let (epoch, rest) = with_epoch.map_or((None, text), |(epoch, rest)| (Some(epoch), rest));
        (epoch, rest.rsplit_once('-').map_or_else(|| vec![rest], |(upstream, revision)| vec![upstream, revision]))
    }

    fn compare_parts(self, a: &[&str], b: &[&str], count: usize) -> Ordering {
        let at = |at| self.compare_part(a.get(at).copied().unwrap_or_default(), b.get(at).copied().unwrap_or_default());
        (0..count).map(at).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    fn compare_part(self, a: &str, b: &str) -> Ordering {
        // The part is given an epoch and a revision, so that a colon or hyphen inside it is not taken for their
        // separator.
        let whole = |part| format!("0:{}-0", ascii(part));
        match self {
            _ if a == b => Ordering::Equal,
            Self::Rpm => Evr::new("", a, "").cmp(&Evr::new("", b, "")),
            Self::Dpkg | Self::Plain | Self::Date => deb_version::compare_versions(&whole(a), &whole(b)),
        }
    }
}

/// Escapes what is not ASCII, since the deb-version crate panics on it.
fn ascii(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.escape_default().to_string().into() }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version {
    pub scheme: Scheme,
    pub text: String,
}

impl Ord for Version {
    /// The text comes last, so that two spellings of one version keep one order on every node.
    fn cmp(&self, other: &Self) -> Ordering {
        let by_version = self.scheme.cmp(&other.scheme).then_with(|| self.scheme.compare(&self.text, &other.text));
        by_version.then_with(|| self.text.cmp(&other.text))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_texts_have_one_order(
            texts in prop::collection::vec("[019av.:~^+_é日 /-]{0,6}", 2..12),
            scheme in prop::sample::select(&[Scheme::Dpkg, Scheme::Rpm, Scheme::Plain, Scheme::Date]),
        ) {
            let mut versions: Vec<Version> = texts.into_iter().map(|text| Version { scheme, text }).collect();
            versions.sort();
            for (at, earlier) in versions.iter().enumerate() {
                prop_assert!(versions[at..].iter().all(|later| earlier.cmp(later).is_le() && later.cmp(earlier).is_ge()));
                prop_assert!(scheme.compare_to_wanted(&earlier.text, &earlier.text).is_eq());
            }
        }
    }

    #[test]
    fn what_the_caller_leaves_out_is_not_compared() {
        use Ordering::{Equal, Greater, Less};
        for (scheme, version, wanted, expected) in [
            (Scheme::Dpkg, "3.0.13-1~deb12u1", "3.0.13", Equal),
            (Scheme::Dpkg, "3.0.13-1~deb12u1", "3.0.13-1", Less),
            (Scheme::Dpkg, "1:9.2p1-2", "9.8p1", Less),
            (Scheme::Dpkg, "1:9.2p1-2", "0:9.8p1", Greater),
            (Scheme::Dpkg, "v1.9.3", "1.28", Less),
            (Scheme::Rpm, "1:3.0.7-27.el9", "3.0.7-9.el9", Greater),
            (Scheme::Rpm, "1:3.0.7-27.el9", "3.0.13", Less),
            (Scheme::Plain, "5.15.0-91-generic", "5.15.0-100", Less),
            (Scheme::Plain, "5.15.0-91-generic", "5.15.0-91", Equal),
            (Scheme::Plain, "5.15.0-91-generic", "5.4", Greater),
            (Scheme::Date, "12/01/2019", "04/01/2020", Less),
            (Scheme::Date, "12/01/2019", "2019-04", Greater),
        ] {
            assert_eq!(scheme.compare_to_wanted(version, wanted), expected, "{version} against {wanted}");
        }
    }
}
