//! Finds the addresses that a Caddyfile serves.
//!
//! Caddy refuses an address that is written twice in the same way, but takes `shop.test` beside
//! `https://shop.test`. One app would then get the other's requests.

use std::fmt;

#[derive(Debug, PartialEq, Eq)]
pub struct Site {
    hostname: String,
    port: String,
    path: String,
}

impl Site {
    fn parse(address: &str) -> Self {
        let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let usual = if scheme == "http" { "80" } else { "443" };
        let (hostname, port) = authority.rsplit_once(':').unwrap_or((authority, usual));
        Self {
            hostname: hostname.to_ascii_lowercase(),
            port: port.to_owned(),
            path: path.to_owned(),
        }
    }

    pub fn https_wildcard(&self) -> Option<&str> {
        (self.port == "443" && self.hostname.starts_with("*.")).then_some(&self.hostname)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}{}", self.hostname, self.port, self.path)
    }
}

pub fn of(caddyfile: &str) -> Vec<Site> {
    let (mut sites, mut depth) = (Vec::new(), 0_usize);
    for line in caddyfile.lines() {
        let words = line.split_whitespace();
        let is_import = words.clone().next() == Some("import");
        for word in words.take_while(|word| !is_import && !word.starts_with('#')) {
            match word {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                // Snippets and named routes are blocks too.
                _ if depth > 0 || word.starts_with(['(', '&']) => {}
                _ => sites.push(Site::parse(word.trim_end_matches(','))),
            }
        }
    }
    sites
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_the_same_however_it_is_written() {
        let caddyfile = "(logs) {\n log\n}\n# b.test\nA.test, http://a.test/x {\n respond hi\n}\n";
        let sites: Vec<String> = of(caddyfile).iter().map(Site::to_string).collect();
        assert_eq!(sites, ["a.test:443", "a.test:80/x"]);
        assert_eq!(of("a.test {\n}"), of("https://a.test:443 {\n}"));
    }
}
