//! A file's lines, and which of them are comments.

use crate::text::redact::head;
use crate::text::redact::word_list::WordList;

/// Words that sentences have and directives lack.
static PROSE_WORDS: WordList = WordList::new(
    "the a an this that these those it its are was be been has have can cannot will would should must may not \
     and or but if when which you your we of to for by in as is",
);

/// A line, as offsets in its text.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub start: usize,
    /// Where the line goes on after its indentation and any comment mark. A commented-out setting starts here too.
    pub body: usize,
    pub end: usize,
    pub is_comment: bool,
    /// The line is a comment that reads as a sentence, and not as a setting.
    pub is_prose: bool,
    /// How far a value that starts here can reach: to the end of the text, or of this run of comments.
    pub reach: usize,
}

impl Line {
    pub fn body<'t>(&self, text: &'t str) -> &'t str {
        &text[self.body..self.end]
    }

    pub fn is_blank(&self) -> bool {
        self.body == self.end
    }

    pub fn indentation(&self) -> usize {
        self.body - self.start
    }
}

pub(super) fn split(text: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut start = 0;
    for line in text.split('\n') {
        let end = start + line.len();
        let body = without_comment_mark(line);
        let is_comment = body.len() < line.trim_start().len();
        let is_prose = is_comment && is_sentence(body);
        lines.push(Line { start, body: end - body.len(), end, is_comment, is_prose, reach: text.len() });
        start = end + 1;
    }
    for comments in lines.chunk_by_mut(|line, next| line.is_comment && next.is_comment) {
        if let Some(&Line { is_comment: true, end, .. }) = comments.last() {
            comments.iter_mut().for_each(|line| line.reach = end);
        }
    }
    lines
}

/// The line without its indentation, and without the marks that make it a comment in any common syntax.
pub(super) fn without_comment_mark(line: &str) -> &str {
    const MARKS: [&str; 10] = ["#", ";", "//", "/*", "<!--", "-- ", "%%", "% ", "! ", "dnl "];
    let mut rest = line.trim_start();
    // A star goes on with a block comment, but it also starts the lines of crontabs and limits.conf.
    if let Some(after) = line.strip_prefix(" * ") {
        rest = after.trim_start();
    }
    while let Some(after) = MARKS.iter().find_map(|mark| rest.strip_prefix(mark)) {
        rest = after.trim_start();
    }
    rest
}

/// The text before a comment that ends the line.
pub(super) fn before_comment(text: &str) -> &str {
    let starts_comment = |at: &usize| ["#", ";", "//", "/*"].iter().any(|mark| text[at + 1..].starts_with(mark));
    let end = text.match_indices([' ', '\t']).map(|(at, _)| at).find(starts_comment);
    text[..end.unwrap_or(text.len())].trim_end()
}

pub(super) fn is_sentence(text: &str) -> bool {
    let is_before_comment = |word: &&str| !word.starts_with(['#', ';']);
    let words = || head(text).split_ascii_whitespace().take_while(is_before_comment);
    words().nth(3).is_some() && words().any(|word| PROSE_WORDS.has(word))
}
