//! The interfaces and ports that a rank's TCP may use.

use std::fmt::{self, Display};
use std::net::IpAddr;

use super::values::number;

/// One entry of `PERSICA_INTERFACE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    /// An interface's name. One that ends in `*` stands for all that begin so.
    Name(String),
    /// The addresses that have their first bits in common with this one.
    Subnet(IpAddr, u32),
}

impl Selector {
    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
        let list: Vec<_> = words.map(Self::parse).collect::<Result<_, _>>()?;
        if list.is_empty() { Err(Self::malformed(text)) } else { Ok(list) }
    }

    pub(crate) fn show_list(list: &[Self]) -> Option<String> {
        (!list.is_empty()).then(|| Vec::from_iter(list.iter().map(Self::to_string)).join(","))
    }

    fn parse(word: &str) -> Result<Self, String> {
        let (address, bits) =
            word.split_once('/').map_or((word, None), |(address, bits)| (address, Some(bits)));
        match address.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => {
                let all = if ip.is_ipv4() { 32 } else { 128 };
                let bits = bits.map_or(Ok(all), |bits| number(bits, 0..=all));
                Ok(Self::Subnet(
                    ip,
                    bits.map_err(|problem| format!("in `{word}`, the prefix length {problem}"))?,
                ))
            }
            Err(_) if word.starts_with(['^', '!']) => Err(format!(
                "`{word}` would leave an interface out. Name those to use instead, such as ib0,eth*"
            )),
            Err(_) if bits.is_some() => Err(Self::malformed(word)),
            Err(_) => Ok(Self::Name(word.into())),
        }
    }

    fn malformed(text: &str) -> String {
        format!("`{text}` is not an interface or a subnet, such as ib0, eth* or 10.1.0.0/16")
    }

    pub(crate) fn selects(&self, interface: &str, ip: IpAddr) -> bool {
        let agree = |ours: u128, theirs: u128, free: u32| (ours ^ theirs).checked_shr(free).unwrap_or(0) == 0;
        match (self, ip) {
            (Self::Name(name), _) => match name.strip_suffix('*') {
                Some(start) => interface.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start)),
                None => interface.eq_ignore_ascii_case(name),
            },
            (Self::Subnet(IpAddr::V4(net), bits), IpAddr::V4(ip)) => {
                agree(net.to_bits().into(), ip.to_bits().into(), 32 - bits)
            }
            (Self::Subnet(IpAddr::V6(net), bits), IpAddr::V6(ip)) => {
                agree(net.to_bits(), ip.to_bits(), 128 - bits)
            }
            (Self::Subnet(..), _) => false,
        }
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Subnet(ip, bits) => write!(f, "{ip}/{bits}"),
        }
    }
}

/// A range of ports, with both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ports {
    first: u16,
    last: u16,
}

impl Ports {
    /// A firewall's rule may have a colon for the dash.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
        match [first, last].map(|port| number(port.trim(), 1..=u16::MAX)) {
            [Ok(first), Ok(last)] if first <= last => Ok(Self { first, last }),
            _ => Err(format!("`{text}` is not a rising range of ports from 1 to 65535, such as 7471-7490")),
        }
    }

    /// Every port, going round from the one at `offset`.
    pub(crate) fn starting_at(self, offset: u16) -> impl Iterator<Item = u16> {
        let start = self.first + offset % (self.last - self.first + 1);
        (start..=self.last).chain(self.first..start)
    }
}

impl Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_selects_by_name_or_by_subnet() {
        for (entry, interface, ip, is_selected) in [
            ("IB0", "ib0", "192.0.2.1", true),
            ("eth1", "eth10", "192.0.2.1", false),
            ("eth*", "eth10", "192.0.2.1", true),
            ("eth*", "et", "192.0.2.1", false),
            ("192.0.2.77/25", "a", "192.0.2.127", true),
            ("192.0.2.77/25", "a", "192.0.2.128", false),
            ("192.0.2.1", "a", "192.0.2.2", false),
            ("0.0.0.0/0", "a", "192.0.2.2", true),
            ("0.0.0.0/0", "a", "2001:db8::1", false),
            ("::/0", "a", "2001:db8::1", true),
            ("2001:db8::/48", "a", "2001:db8:1::1", false),
        ] {
            let selects = Selector::parse(entry).unwrap().selects(interface, ip.parse().unwrap());
            assert_eq!(selects, is_selected, "{entry} of {interface} {ip}");
        }
    }

    #[test]
    fn a_range_gives_each_port_once_from_anywhere() {
        assert!(Ports::parse("7-9").unwrap().starting_at(4).eq([8, 9, 7]));
        assert_eq!(Ports::parse("1-65535").unwrap().starting_at(u16::MAX).count(), 65_535);
    }
}
