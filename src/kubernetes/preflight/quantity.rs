//! Parses amounts of resources, such as `500m`, `1.5Gi` and `2e3`.

use std::collections::BTreeMap;

use crate::roll::preflight::placement::Resources;

/// `if_unreadable` lets the caller err on the side of room: nothing for a request, everything for a node.
pub fn resources(amounts: &BTreeMap<String, String>, if_unreadable: u64) -> Resources {
    let mut resources = Resources::default();
    amounts.iter().for_each(|(name, amount)| resources.set(name, thousandths(amount).unwrap_or(if_unreadable)));
    resources
}

/// Rounded up, as the scheduler does.
fn thousandths(text: &str) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).find(|(name, _)| *name == suffix);
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..).find(|(name, _)| *name == suffix);
    let (digits, exponent): (u128, i32) = match (binary, decimal) {
        (Some((_, power)), _) => (digits.checked_mul(1024_u128.pow(power))?, 0),
        (_, Some((_, power))) => (digits, 3 * power),
        _ => (digits, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let exponent = exponent.checked_add(3)?.checked_sub(fraction.len().try_into().ok()?)?;
    let scale = 10_u128.checked_pow(exponent.unsigned_abs())?;
    if exponent < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? }.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_quantity_is_read_and_nonsense_is_not() {
        let read = ["2", "1500m", "0.1", "1.5Ki", "1Gi", "3k", "2e3", "1E-3", "100n", "0"].map(thousandths);
        assert_eq!(read, [2000, 1500, 100, 1_536_000, 1000 << 30, 3_000_000, 2_000_000, 1, 1, 0].map(Some));
        let nonsense = ["", ".", "-1", "1.2.3", "1Qi", "1e", "9Ei", "1e2147483647", "1e-999", "é"];
        assert_eq!(nonsense.map(thousandths), [None; 10]);
    }
}
