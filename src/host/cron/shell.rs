//! Splits a command line into simple commands, as far as that can be done without running a shell.

use std::iter::Peekable;
use std::str::Chars;

const MAX_LINE_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Word {
    /// The text without its quotes.
    pub text: String,
    /// False if the shell expands it, so that its real text is unknown.
    pub is_literal: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Simple {
    /// The program and its arguments, without the assignments before them.
    pub words: Vec<Word>,
    /// The files that its output is sent to.
    pub outputs: Vec<Word>,
    pub sets_path: bool,
}

impl Simple {
    pub fn program(&self) -> Option<&str> {
        self.literal(0)
    }

    pub fn literal(&self, index: usize) -> Option<&str> {
        self.words.get(index).filter(|word| word.is_literal).map(|word| word.text.as_str())
    }
}

struct Lexer<'t> {
    chars: Peekable<Chars<'t>>,
}

fn ends_word(c: char) -> bool {
    " \t;&|()<>".contains(c)
}

impl Lexer<'_> {
    /// Moves the text before `end` into the word.
    fn take_until(&mut self, end: char, word: &mut Word) {
        let mut depth = 0usize;
        while let Some(c) = self.chars.next() {
            match c {
                _ if c == end && depth == 0 => return,
                '(' if end == ')' => depth += 1,
                ')' if end == ')' => depth -= 1,
                '$' | '`' if end == '"' => word.is_literal = false,
                '\\' if end != '\'' => {
                    word.is_literal = false;
                    self.chars.next();
                }
                _ => {}
            }
            word.text.push(c);
        }
        word.is_literal = false;
    }

    fn word(&mut self) -> Word {
        let mut word = Word { text: String::new(), is_literal: true };
        while let Some(c) = self.chars.next_if(|c| !ends_word(*c)) {
            let expands = "$`*?~".contains(c) || ("[{".contains(c) && !word.text.is_empty());
            word.is_literal &= !expands;
            match c {
                '\'' | '"' | '`' => self.take_until(c, &mut word),
                '$' if self.chars.next_if_eq(&'(').is_some() => self.take_until(')', &mut word),
                '\\' => word.text.extend(self.chars.next()),
                _ => word.text.push(c),
            }
        }
        word
    }

    fn skip_blanks(&mut self) {
        while self.chars.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
    }
}

fn assigned_name(word: &Word) -> Option<&str> {
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.text.split_once('=').map(|(name, _)| name).filter(is_name)
}

/// A line that is too long to be a job's gives no commands.
pub(super) fn parse(line: &str) -> Vec<Simple> {
    if line.len() > MAX_LINE_BYTES {
        return Vec::new();
    }
    let mut lexer = Lexer { chars: line.chars().peekable() };
    let (mut commands, mut current) = (Vec::new(), Simple::default());
    loop {
        lexer.skip_blanks();
        match lexer.chars.peek().copied() {
            None | Some('#') => break,
            Some(arrow @ ('<' | '>')) => {
                while lexer.chars.next_if(|c| matches!(c, '<' | '>')).is_some() {}
                let is_descriptor = lexer.chars.next_if_eq(&'&').is_some();
                lexer.skip_blanks();
                let target = lexer.word();
                if arrow == '>' && !is_descriptor {
                    current.outputs.push(target);
                }
            }
            Some(c) if ends_word(c) => {
                lexer.chars.next();
                if c != '&' || lexer.chars.peek() != Some(&'>') {
                    commands.push(std::mem::take(&mut current));
                }
            }
            Some(_) => {
                let word = lexer.word();
                let is_descriptor = word.text.parse::<u8>().is_ok() && matches!(lexer.chars.peek(), Some('<' | '>'));
                match assigned_name(&word).filter(|_| current.words.is_empty()) {
                    Some(name) => current.sets_path |= name == "PATH",
                    None if is_descriptor
                        || (current.words.is_empty() && matches!(&*word.text, "{" | "}" | "then" | "else")) => {}
                    None => current.words.push(word),
                }
            }
        }
    }
    commands.push(current);
    commands.retain(|command| *command != Simple::default());
    commands
}
