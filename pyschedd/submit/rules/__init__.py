"""The rules that apply submit commands to jobs. `rule_table` lists them, and `ad_builder` runs them."""
