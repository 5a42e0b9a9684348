"""The ClassAd language: parsing, printing and evaluation of expressions, and text formats of ads."""
