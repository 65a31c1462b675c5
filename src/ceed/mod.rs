/// x
pub fn register_ceed_backends() {}
