package metadata

// Ref names a partition by its topic's id, as commands do. For an unknown topic it names none.
func (m *Image) Ref(topic string, index int32) Ref {
	if t := m.Topic(topic); t != nil {
		return Ref{Topic: t.ID, Index: index}
	}
	return Ref{Index: -1}
}
