package records

// IsInternal reports whether a topic is one of the coordinators', which only the broker writes to.
func IsInternal(topic string) bool { return topic == OffsetsTopic || topic == TransactionsTopic }
