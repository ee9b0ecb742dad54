//! The failed launches that a smaller surge, or time, can get round.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    Addresses,
    Quota,
    Capacity,
}

impl Shortage {
    /// Auto Scaling reports a failed launch only in words.
    pub fn named_in(message: &str) -> Option<Self> {
        let words = message.to_lowercase();
        // The message about the vCPU quota speaks of capacity too, so the order matters.
        let signs = [
            (Self::Addresses, &["free addresses", "freeaddresses"][..]),
            (Self::Quota, &["limit", "quota", "max spot instance count"]),
            (Self::Capacity, &["capacity"]),
        ];
        signs.into_iter().find(|(_, signs)| signs.iter().any(|sign| words.contains(sign))).map(|(shortage, _)| shortage)
    }
}
