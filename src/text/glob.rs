//! A name with wildcards.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 1024;

/// `*` and `?` are wildcards, and case is ignored.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Glob(String);

impl Glob {
    pub fn new(text: &str) -> Result<Self, String> {
        match text.trim() {
            text if text.len() > MAX_BYTES => Err(format!("a name or glob may be at most {MAX_BYTES} bytes long")),
            text => Ok(Self(text.to_owned())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Compares without wildcards. This is for ids, which wildcards would match by chance: `db*` matches one random id
    /// in 256.
    pub fn equals_literally(&self, id: &str) -> bool {
        self.0.eq_ignore_ascii_case(id)
    }

    /// Whether the name matches. This is written by hand, since compiling a regular expression takes longer than
    /// matching a whole fleet.
    pub fn fits(&self, name: &str) -> bool {
        let mut glob = self.0.chars();
        let mut name = name.chars();
        // This is where to try again from when a later character does not match.
        let mut after_star = None;
        loop {
            let wanted = glob.next();
            if wanted == Some('*') {
                after_star = Some((glob.clone(), name.clone()));
                continue;
            }
            match (wanted, name.next(), &mut after_star) {
                (wanted, None, _) => return wanted.is_none(),
                (Some(wanted), Some(found), _) if wanted == '?' || wanted.to_lowercase().eq(found.to_lowercase()) => {}
                (_, _, None) => return false,
                // The last star takes one more character.
                (_, _, Some((rest_of_glob, rest_of_name))) => {
                    rest_of_name.next();
                    (glob, name) = (rest_of_glob.clone(), rest_of_name.clone());
                }
            }
        }
    }
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.0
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
        fn it_fits_what_its_regular_expression_does(glob in "[aBé*?]{0,5}", name in "[abéÉ]{0,5}") {
            let expression = format!("(?i)^{}$", glob.replace('*', ".*").replace('?', "."));
            prop_assert_eq!(Glob::new(&glob).unwrap().fits(&name), regex::Regex::new(&expression).unwrap().is_match(&name));
        }
    }
}
