"""Types that both backends share: network descriptions, action spaces, batches and interfaces."""
