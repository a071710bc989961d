//! A fixed list of words that is cheap to ask about one that it lacks.

pub(super) struct WordList {
    words: &'static str,
    /// By first character, a bit for each length that a word has.
    lengths: [u32; 32],
}

impl WordList {
    /// From words with single spaces between them.
    pub const fn new(words: &'static str) -> Self {
        let (bytes, mut lengths, mut start, mut at) = (words.as_bytes(), [0; 32], 0, 0);
        while at <= bytes.len() {
            if at == bytes.len() || bytes[at] == b' ' {
                lengths[bytes[start] as usize % 32] |= 1 << ((at - start) % 32);
                start = at + 1;
            }
            at += 1;
        }
        Self { words, lengths }
    }

    /// In any letter case.
    pub fn has(&self, word: &str) -> bool {
        let may_have = |first: u8| self.lengths[usize::from(first) % 32] & (1 << (word.len() % 32)) != 0;
        word.bytes().next().is_some_and(may_have) && super::lists(self.words, word)
    }
}
