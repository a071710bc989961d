//! A fixed list of words that can quickly rule out most words which are not in it.

pub(super) struct WordList {
    words: &'static str,
    /// For each first character, modulo 32, a bit for each length that a word with that character has.
    lengths: [u32; 32],
}

impl WordList {
    /// Takes words with single spaces between them.
    pub const fn new(words: &'static str) -> Self {
        let bytes = words.as_bytes();
        let mut lengths = [0; 32];
        let mut start = 0;
        let mut at = 0;
        while at <= bytes.len() {
            if at == bytes.len() || bytes[at] == b' ' {
                lengths[bytes[start] as usize % 32] |= 1 << ((at - start) % 32);
                start = at + 1;
            }
            at += 1;
        }
        Self { words, lengths }
    }

    /// Whether the list has the word, in any letter case.
    pub fn has(&self, word: &str) -> bool {
        let may_have = |first: u8| self.lengths[usize::from(first) % 32] & (1 << (word.len() % 32)) != 0;
        word.bytes().next().is_some_and(may_have) && super::is_in_list(self.words, word)
    }
}
