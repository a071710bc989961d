//! Model-labelled command lines and log lines, written after the programs' manuals. Every secret in them is made up.
//!
//! A line that starts with `$ ` is a command, and one with `> ` a log's. `«…»` marks a secret, and `§` stands for each
//! of several passwords. `{a20}` is 20 random letters and digits; `x` is hexadecimal, `U` capitals and digits, `l`
//! small letters and digits, and `d` digits. So the files hold nothing that a secret scanner would take for real.

use proptest::prelude::*;
use proptest::sample::Index;
use regex::{Captures, Regex};

use super::{REDACTED, command, text};
use crate::testing::seeded;

const PASSWORDS: [&str; 4] = ["marzipan", "Tr0ub4dor", "k9#Vw!2q$Lx", "Winter_2031"];

/// Each form in which a sample can reach a reader: what was given, and what came out.
fn forms(sample: &str) -> Vec<(String, String)> {
    let unmarked = |marked: &str| marked.replace(['«', '»'], "");
    let as_text = |marked: String| (text(&unmarked(&marked)).into_owned(), marked);
    let forms = match sample.split_at(2) {
        ("$ ", line) => {
            // `#` is hidden from the shell's parser, since a `#` or `$` in a sample's password is literal.
            let arguments = shlex::split(&line.replace('#', "\u{1}")).unwrap();
            let arguments: Vec<String> = arguments.iter().map(|argument| argument.replace('\u{1}', "#")).collect();
            let given: Vec<String> = arguments.iter().map(|argument| unmarked(argument)).collect();
            vec![
                (command(given.iter().map(String::as_str)), arguments.join(" ")),
                (command(["sh", "-c", &unmarked(line)]), format!("sh -c {line}")),
                as_text(format!("deploy : PWD=/srv ; USER=root ; COMMAND={line}")),
                as_text(format!("(root) CMD ({line})")),
            ]
        }
        ("> ", line) => vec![as_text(line.to_owned())],
        _ => panic!("{sample} is neither a command nor a log line"),
    };
    forms.into_iter().map(|(clean, marked)| (marked, clean)).collect()
}

/// The number of samples, and a line for each that leaks or loses anything.
fn judge(file: &str) -> (usize, Vec<String>) {
    let [random, secret] = [r"\{([axUld])([0-9]+)\}", "«[^»]*»"].map(|pattern| Regex::new(pattern).unwrap());
    // Punctuation right after a secret may be a part of it, and so may go with it.
    let closing = Regex::new(r#"\[redacted\][)\]},.:;'"\\]+"#).unwrap();
    let mut state = 0x5EED_u64;
    let mut generate = |groups: &Captures| {
        let alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ".as_bytes();
        let size = match &groups[1] {
            "a" => 62,
            "x" => 16,
            "d" => 10,
            _ => 36,
        };
        let next = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            char::from(alphabet[(state >> 33) as usize % size])
        };
        let made: String = (0..groups[2].parse().unwrap()).map(next).collect();
        if &groups[1] == "U" { made.to_uppercase() } else { made }
    };
    let samples: Vec<&str> = file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let fault = |sample: &&str| {
        let sample = random.replace_all(sample, &mut generate);
        let mut forms = PASSWORDS.iter().flat_map(|password| forms(&sample.replace('§', &format!("«{password}»"))));
        forms.find_map(|(marked, clean)| {
            let wanted = secret.replace_all(&marked, REDACTED);
            let is_right = closing.replace_all(&clean, REDACTED) == closing.replace_all(&wanted, REDACTED);
            (!is_right).then(|| format!("given {marked}\n  got {clean}"))
        })
    };
    (samples.len(), samples.iter().filter_map(fault).collect())
}

#[test]
fn exactly_the_marked_secrets_are_hidden() {
    let file = include_str!("with_secrets.txt");
    assert!(file.lines().all(|line| !line.starts_with(['$', '>']) || line.contains(['§', '«'])));
    let (count, faults) = judge(file);
    assert!(count >= 150 && faults.is_empty(), "{} of {count}:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn lines_without_a_secret_lose_nothing() {
    let file = include_str!("without_secrets.txt");
    assert!(!file.contains(['§', '«']));
    let (count, faults) = judge(file);
    assert!(count >= 150 && faults.is_empty(), "{} of {count}:\n{}", faults.len(), faults.join("\n"));
}

proptest! {
    #![proptest_config(seeded())]

    /// Pieces of the samples reach every rule, which random text does not.
    #[test]
    fn no_mix_of_samples_causes_a_panic(pieces in prop::collection::vec((any::<Index>(), 1..40usize, "[é€ \"'\\\\%]?"), 40)) {
        let all = include_str!("with_secrets.txt");
        let piece = |(start, length, more): &(Index, usize, String)| {
            String::from_iter(all[all.floor_char_boundary(start.index(all.len()))..].chars().take(*length)) + more
        };
        for few in pieces.chunks(4) {
            let line: String = few.iter().map(piece).collect();
            for clean in [text(&line).into_owned(), command(line.split(' ')), command([line.as_str()])] {
                prop_assert!(clean == line || clean.contains(REDACTED));
            }
        }
    }
}
