//! The names of the functions at some offsets of an ELF file. Any user can make such a file, so what is read is bounded.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use cpp_demangle::DemangleOptions;
use object::read::{ReadCache, ReadCacheOps};
use object::{Object, ObjectSegment, ObjectSymbol, ReadRef, SymbolKind};

use crate::host::regular_file::RegularFile;

/// It is enough for the table of two million symbols. Of their names, only those that are wanted are read.
const MOST_BYTES: u64 = 48 << 20;
const LONGEST_MANGLED_NAME: usize = 2048;

struct Cursor<'h> {
    file: RegularFile<'h>,
    position: u64,
}

impl ReadCacheOps for Cursor<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.file.size_bytes)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let bytes = self.file.read_at(self.position, buffer.len().min(1 << 20)).map_err(drop)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn read_exact(&mut self, mut buffer: &mut [u8]) -> Result<(), ()> {
        while !buffer.is_empty() {
            let length = Some(self.read(buffer)?).filter(|length| *length > 0).ok_or(())?;
            buffer = &mut buffer[length..];
        }
        Ok(())
    }
}

/// The crate's cache allocates whatever size a header names, so each read is first charged to an allowance.
struct Bounded<'h> {
    cache: ReadCache<Cursor<'h>>,
    allowance: Cell<u64>,
}

impl<'h> Bounded<'h> {
    fn new(file: RegularFile<'h>) -> Self {
        Self { cache: ReadCache::new(Cursor { file, position: 0 }), allowance: Cell::new(MOST_BYTES) }
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.allowance.set(self.allowance.get().checked_sub(bytes).ok_or(())?);
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a Bounded<'_> {
    fn len(self) -> Result<u64, ()> {
        ReadRef::len(&self.cache)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.spend(1024)?;
        self.cache.read_bytes_at_until(range, delimiter)
    }
}

/// `debug_file` opens the file that holds the symbols of a stripped one, given its build id.
pub(super) fn names_at<'h>(
    file: RegularFile<'h>,
    offsets: &BTreeSet<u64>,
    debug_file: impl Fn(&str) -> Option<RegularFile<'h>>,
) -> Option<HashMap<u64, String>> {
    let data = Bounded::new(file);
    let elf = object::File::parse(&data).ok()?;
    let (mut unnamed, mut names) = (by_address(&elf, offsets), HashMap::new());
    // The dynamic table is last, since it has only the exported functions.
    name_with(elf.symbols(), &mut unnamed, &mut names);
    let build_id = elf.build_id().ok().flatten().filter(|id| id.len() <= 64 && !unnamed.is_empty());
    let build_id = build_id.map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    if let Some(data) = build_id.and_then(|id| debug_file(&id)).map(Bounded::new)
        && let Ok(debug) = object::File::parse(&data)
    {
        name_with(debug.symbols(), &mut unnamed, &mut names);
    }
    name_with(elf.dynamic_symbols(), &mut unnamed, &mut names);
    Some(names)
}

/// Maps the address that symbols go by to each offset in the file.
fn by_address<'d>(elf: &impl Object<'d>, offsets: &BTreeSet<u64>) -> BTreeMap<u64, u64> {
    let mut found = BTreeMap::new();
    for segment in elf.segments().take(64) {
        let (start, size) = segment.file_range();
        let inside = offsets.range(start..start.saturating_add(size));
        found.extend(inside.map(|offset| (segment.address().wrapping_add(offset - start), *offset)));
    }
    found
}

fn name_with<'d>(
    symbols: impl Iterator<Item = impl ObjectSymbol<'d>>,
    unnamed: &mut BTreeMap<u64, u64>,
    names: &mut HashMap<u64, String>,
) {
    // Global symbols are last in a table, and of a function's aliases those are the ones that people know.
    let functions = Vec::from_iter(
        symbols
            .filter(|symbol| {
                symbol.kind() == SymbolKind::Text
                    && unnamed.range(symbol.address()..symbol.address().saturating_add(symbol.size())).next().is_some()
            })
            .take(100_000),
    );
    for symbol in functions.iter().rev() {
        let inside = Vec::from_iter(
            unnamed.range(symbol.address()..symbol.address().saturating_add(symbol.size())).map(|(at, _)| *at),
        );
        let Some(name) = inside.first().and_then(|_| symbol.name().ok()).map(demangled) else { continue };
        names.extend(inside.iter().filter_map(|address| Some((unnamed.remove(address)?, name.clone()))));
    }
}

fn demangled(name: &str) -> String {
    let as_rust = || rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"));
    let as_cpp = || {
        // A short name can stand for a vast one, by referring to its own parts.
        struct Capped(String);
        impl std::fmt::Write for Capped {
            fn write_str(&mut self, text: &str) -> std::fmt::Result {
                self.0.push_str(text);
                if self.0.len() > LONGEST_MANGLED_NAME { Err(std::fmt::Error) } else { Ok(()) }
            }
        }
        let (symbol, mut text) = (cpp_demangle::Symbol::new(name).ok()?, Capped(String::new()));
        let is_whole =
            symbol.structured_demangle(&mut text, &DemangleOptions::new().no_params().no_return_type()).is_ok();
        (is_whole || text.0.len() > LONGEST_MANGLED_NAME).then_some(text.0)
    };
    let is_mangled = (name.starts_with("_Z") || name.starts_with("_R")) && name.len() <= LONGEST_MANGLED_NAME;
    is_mangled.then(|| as_rust().or_else(as_cpp)).flatten().unwrap_or_else(|| name.to_owned())
}

#[cfg(any(test, fuzzing))]
pub fn parse_for_fuzzing(bytes: &[u8]) {
    demangled(&String::from_utf8_lossy(bytes));
    if let Ok(elf) = object::File::parse(bytes) {
        let mut unnamed = by_address(&elf, &(0..bytes.len() as u64).step_by(16).collect());
        name_with(elf.symbols().chain(elf.dynamic_symbols()), &mut unnamed, &mut HashMap::new());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_shown_as_its_language_writes_it() {
        let names = ["main", "_ZN4shop4Cart5totalEii", "_ZN4shop4cart5total17h0123456789abcdefE", "_Z"];
        assert_eq!(names.map(demangled), ["main", "shop::Cart::total", "shop::cart::total", "_Z"]);
    }
}
