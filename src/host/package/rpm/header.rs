//! An rpm header: a count, a length, an index of tags, and their data. Numbers are big-endian.

use jiff::Timestamp;

use super::bytes_at;
use crate::host::package::{InstallTime, Package, kernel};

const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const SUMMARY: u32 = 1004;
const INSTALL_TIME: u32 = 1008;
const SIZE: u32 = 1009;
const ARCHITECTURE: u32 = 1022;
const SOURCE_RPM: u32 = 1044;
const DIRECTORY_INDEXES: u32 = 1116;
const FILE_NAMES: u32 = 1117;
const DIRECTORY_NAMES: u32 = 1118;
const LONG_SIZE: u32 = 5009;

pub(super) fn parse(header: &[u8]) -> Option<Package> {
    let word = |bytes: &[u8], offset| bytes_at(bytes, offset).ok().map(u32::from_be_bytes);
    let (index, data) = header.get(8..)?.split_at_checked((word(header, 0)? as usize).checked_mul(16)?)?;
    // An entry is a tag, a type, an offset and a count.
    let entry = |tag| index.chunks(16).find(|entry| word(entry, 0) == Some(tag));
    let value = |tag| data.get(word(entry(tag)?, 8)? as usize..);
    let texts = |tag| {
        let all = value(tag)?.split(|byte| *byte == 0).take(word(entry(tag)?, 12)? as usize);
        Some(all.map(|text| str::from_utf8(text).unwrap_or_default()))
    };
    let has_kernel_image = || {
        let may_have_image: Vec<bool> = texts(DIRECTORY_NAMES)?.map(kernel::is_image_directory).collect();
        let directories = value(DIRECTORY_INDEXES)?.as_chunks().0.iter().map(|index| u32::from_be_bytes(*index));
        let is_image = |(name, directory): (&str, u32)| {
            may_have_image.get(directory as usize) == Some(&true) && kernel::is_image_name(name)
        };
        Some(may_have_image.contains(&true) && texts(FILE_NAMES)?.zip(directories).any(is_image))
    };
    let text = |tag| Some(String::from_utf8_lossy(value(tag)?.split(|byte| *byte == 0).next()?).into_owned());
    let number = |tag| word(value(tag)?, 0);
    let epoch = number(EPOCH).map(|epoch| format!("{epoch}:")).unwrap_or_default();
    let long_size = value(LONG_SIZE).and_then(|bytes| bytes_at(bytes, 0).ok()).map(u64::from_be_bytes);
    let installed = number(INSTALL_TIME).and_then(|time| Timestamp::from_second(time.into()).ok());
    Some(Package {
        version: Some(format!("{epoch}{}-{}", text(VERSION)?, text(RELEASE)?)),
        architecture: text(ARCHITECTURE),
        size_bytes: long_size.or(number(SIZE).map(u64::from)),
        source: text(SOURCE_RPM).and_then(|file| file.rsplitn(3, '-').nth(2).map(str::to_owned)),
        summary: text(SUMMARY),
        installed: installed.map_or(InstallTime::Unknown, InstallTime::At),
        has_kernel_image: has_kernel_image() == Some(true),
        ..Package::of("rpm", text(NAME)?)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn header(tags: &[(u32, &str)]) -> Vec<u8> {
        let (mut index, mut data) = (Vec::new(), Vec::new());
        for (tag, text) in tags {
            index.extend([*tag, 6, data.len() as u32, 1].map(u32::to_be_bytes).concat());
            data.extend(text.bytes().chain([0]));
        }
        [[tags.len() as u32, data.len() as u32].map(u32::to_be_bytes).concat(), index, data].concat()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_header_is_read_and_no_damage_to_it_panics(
            name in "[a-z-]{1,9}",
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
            end in any::<prop::sample::Index>(),
        ) {
            let source = format!("{name}-1.2-3.src.rpm");
            let mut bytes = header(&[(RELEASE, "3"), (NAME, &name), (VERSION, "1.2"), (SOURCE_RPM, &source)]);
            let package = parse(&bytes).unwrap();
            prop_assert_eq!((&package.name, package.source.as_ref()), (&name, Some(&name)));
            prop_assert_eq!(package.version.as_deref(), Some("1.2-3"));
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            parse(&bytes);
            parse(&bytes[..end.index(bytes.len())]);
        }
    }
}
