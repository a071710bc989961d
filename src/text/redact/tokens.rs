//! Finds tokens and keys by their format, such as the prefix `ghp_`.

use std::ops::Range;

use super::names::is_name_byte;
use super::{generated, head};

/// Prefixes that issuers give their tokens, and that nothing else starts with.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    // Code hosts and CI.
    "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "gldt-", "glrt-", "glrtr-", "glcbt-", "glptt-",
    "glft-", "glimt-", "glagent-", "gloas-", "glsoat-", "glffct-", "glwt-", "GR1348941", "ATATT", "ATCTT", "ATBB",
    "BBDC-", "CCIPAT_", "CCIPRJ_", "bkua_", "bkaa_", "sgp_", "sqp_", "squ_", "sqa_", "cmVmdGtu", "AKCp",
    // Package and image registries.
    "pypi-Ag", "rubygems_", "CLOJARS_", "dckr_pat_", "dckr_oat_",
    // Clouds and clusters.
    "AIza", "ya29.", "GOCSPX-", "LTAI", "AQVN", "dop_v1_", "doo_v1_", "dor_v1_", "HRKU-", "fo1_", "nfp_", "tk-us-",
    "SWMTKN-", "SWMKEY-", "tskey-", "dnkey-", "kubeconfig-u-", "pscale_tkn_", "pscale_pw_", "pscale_oauth_", "sbp_",
    "sb_secret_", "AVNS_", "ABSK",
    // Secret stores.
    "hvs.", "hvb.", "hvr.", "dp.pt.", "dp.st.", "dp.sa.", "dp.ct.", "AGE-SECRET-KEY-",
    // Monitoring.
    "glsa_", "NRAK-", "NRII-", "NRJS-", "dt0c01.", "dt0s16.", "sntryu_", "pnu_", "phx_",
    // Chat, mail and work tools.
    "xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxo-", "xoxc-", "xoxd-", "xoxe", "xapp-1-", "xkeysib-", "xsmtpsib-",
    "lin_api_", "ntn_", "PMAK-", "figd_", "fio-u-", "tfp_", "rdme_", "syt_",
    // Payments and shops.
    "sk_live_", "sk_test_", "sk_prod_", "rk_live_", "rk_test_", "rk_prod_", "whsec_", "sq0atp-", "sq0csp-", "shpat_",
    "shpca_", "shppa_", "shpss_", "FLWSECK", "EZAK", "EZTK", "shippo_live_", "shippo_test_", "duffel_live_",
    "duffel_test_", "p8e-",
    // Models.
    "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "gsk_", "pplx-", "nvapi-", "r8_",
    // A JSON Web Token.
    "eyJ",
];
/// Prefixes of tokens whose body may hold `+` and `/`.
const BASE64_PREFIXES: [&str; 10] =
    ["ops_eyJ", "sntrys_", "glc_", "fm1a_", "fm1r_", "fm2_", "IQoJb3JpZ2lu", "FwoGZXIvYXdz", "LS0tLS1CRUdJTi", "v1.0-"];
/// Prefixes that ordinary names start with too, each with the length of the random run that must follow.
const SHORT_PREFIXES: [(&str, usize); 32] = [
    ("AKIA", 16),
    ("ASIA", 16),
    ("ABIA", 16),
    ("ACCA", 16),
    ("A3T", 17),
    ("sk-", 20),
    ("sk_", 24),
    ("sk.", 40),
    ("SK", 32),
    ("SG.", 22),
    ("SUA", 55),
    ("SAA", 55),
    ("SOA", 55),
    ("SNA", 55),
    ("SCA", 55),
    ("SXA", 55),
    ("hf_", 30),
    ("api_org_", 30),
    ("npm_", 30),
    ("oy2", 43),
    ("s.", 24),
    ("sl.", 100),
    ("dapi", 32),
    ("pul-", 40),
    ("key-", 32),
    ("API-", 26),
    ("EAA", 57),
    ("secret_", 40),
    ("xai-", 40),
    ("pat", 79),
    ("4b1d", 38),
    ("K10", 64),
];
/// The schemes of crypt(3). A password's hash lets it be guessed offline.
const CRYPT_SCHEMES: &str = "1 5 6 7 y gy 2a 2b 2y apr1 argon2i argon2id scrypt pbkdf2-sha256 pbkdf2-sha512";
const SHORTEST_BODY: usize = 16;

/// The token that this run of letters, digits and `_-.` is, or starts.
pub(super) fn at(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let (before, after) = (&text[..word.start], &text[word.end..]);
    let through =
        |signs: &[u8]| word.end + after.bytes().take_while(|byte| is_name_byte(*byte) || signs.contains(byte)).count();
    if before.ends_with('$') && after.starts_with('$') && super::is_in_list(CRYPT_SCHEMES, &text[word.clone()]) {
        let length = head(after).bytes().take_while(|byte| is_name_byte(*byte) || b"$/=,+".contains(byte)).count();
        return (length >= 20).then(|| word.start - 1..through(b"$/=,+"));
    }
    // An escape such as `%20` or `\n` runs into the word.
    let escape = if before.ends_with('%') { 2 } else { usize::from(before.ends_with('\\')) };
    let name = text[word.clone()].get(escape..)?.trim_start_matches('-');
    let start = word.end - name.len();
    let name = name.trim_end_matches('.');
    if let Some(rest) = after.strip_prefix(':').or_else(|| after.strip_prefix("%3A")) {
        let rest_start = text.len() - rest.len();
        if let Some(length) = telegram_secret(before, name, rest) {
            return Some(rest_start..rest_start + length);
        }
    }
    if let Some(body) = after.strip_prefix('~').map(leading_name) {
        let length = head(after).bytes().take_while(|byte| is_name_byte(*byte) || *byte == b'~').count();
        let is_azure_secret = name.len() <= 5 && (name.ends_with("7Q") || name.ends_with("8Q")) && length > 30;
        if is_azure_secret || (name == "sha256" && body.len() >= 43) {
            return Some(start..through(b"~"));
        }
    }
    if BASE64_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        let length =
            head(&text[start..]).bytes().take_while(|byte| is_name_byte(*byte) || b"+/".contains(byte)).count();
        // Cloudflare's prefix `v1.0-` could also start a version, but its keys are far longer.
        return (length >= if name.starts_with('v') { 150 } else { 36 }).then(|| start..through(b"+/="));
    }
    if name.len() < SHORTEST_BODY + 3 || !(has_issuer_prefix(name) || has_known_shape(name)) {
        return None;
    }
    // A k3s token goes on with `::server:PASSWORD`.
    Some(start..if name.starts_with("K10") { through(b":") } else { start + name.len() + padding(after) })
}

fn padding(after: &str) -> usize {
    after.bytes().take(2).take_while(|byte| *byte == b'=').count()
}

fn leading_name(text: &str) -> &str {
    &text[..head(text).bytes().take_while(|byte| is_name_byte(*byte)).count()]
}

/// In `1234567890:SECRET`, the number is the bot's public id.
fn telegram_secret(before: &str, id: &str, rest: &str) -> Option<usize> {
    let number = id.strip_prefix("bot").unwrap_or(id);
    if number.len() < 5 || !number.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let secret = leading_name(rest).trim_end_matches('.');
    let is_in_url = number != id && before.ends_with('/') && secret.len() >= 4;
    (is_in_url || (secret.starts_with('A') && (34..=36).contains(&secret.len()))).then_some(secret.len())
}

fn has_issuer_prefix(name: &str) -> bool {
    let is_random = |body: &str| {
        body.bytes().any(|byte| byte.is_ascii_uppercase())
            || body.split(['-', '_', '.']).any(|run| run.len() >= 12 && run.bytes().any(|byte| byte.is_ascii_digit()))
    };
    let is_long_enough = |body: &str| body.len() >= SHORTEST_BODY && is_random(body);
    let fits_short = |(prefix, least): &(&str, usize)| {
        let Some(body) = name.strip_prefix(prefix).filter(|body| body.len() >= *least) else { return false };
        let is_random_run = |run: &str| run.len() >= (*least).min(32) && !generated::is_words(run);
        match *prefix {
            // These have no small letters.
            "AKIA" | "ASIA" | "ABIA" | "ACCA" | "A3T" | "API-" | "SUA" | "SAA" | "SOA" | "SNA" | "SCA" | "SXA" => {
                body.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
            }
            "4b1d" | "EAA" if is_hex(name) => false,
            "s." if body.len() > *least => false,
            _ => body.split(['.', '-', '_']).any(is_random_run) || generated::is_key(&body.replace('.', "")),
        }
    };
    PREFIXES.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(is_long_enough))
        || SHORT_PREFIXES.iter().any(fits_short)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Recognises the tokens that have no fixed prefix.
fn has_known_shape(name: &str) -> bool {
    let is_mailchimp_key = name
        .split_once("-us")
        .is_some_and(|(key, centre)| key.len() == 32 && is_hex(key) && centre.parse::<u8>().is_ok());
    let is_discord_token = || {
        let parts: Vec<&str> = name.splitn(4, '.').collect();
        matches!(parts[..], [id, time, secret] if id.starts_with(['M', 'N', 'O']) && (23..=28).contains(&id.len())
            && time.len() == 6 && secret.len() >= 27 && generated::is_key(&[time, secret].concat()))
    };
    // These mark the tokens of Terraform, Azure and MaxMind.
    let has_mark = || name.contains(".atlasv1.") || name.contains("JQQJ99") || name.ends_with("_mmk");
    is_mailchimp_key || (name.len() >= 40 && (has_mark() || is_discord_token()))
}

/// Whether the text is one line of a private key. A log keeps each such line as an entry of its own.
pub(super) fn is_line_of_key(text: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    let is_mixed =
        || [u8::is_ascii_uppercase, u8::is_ascii_lowercase].iter().all(|case| text.bytes().filter(case).count() > 4);
    let is_key_line = (matches!(text.len(), 64 | 70 | 76) || text.ends_with('=')) && text.bytes().all(is_base64);
    is_key_line && is_mixed() && !text.trim_end_matches('=').contains('=') && !super::values::is_path(text)
}

pub(super) fn private_key(text: &str) -> Option<Range<usize>> {
    let after_word = text.split_once("PRIVATE")?.1;
    // In a URL, the space is encoded.
    let (_, after_label) = [" KEY", "%20KEY", "+KEY"].iter().find_map(|rest| after_word.split_once(rest))?;
    let after_mark = after_label.trim_start_matches(" BLOCK").strip_prefix("-----")?;
    let start = text.len() - after_mark.len();
    Some(start..after_mark.rfind("-----END").map_or(text.len(), |end| start + end))
}
