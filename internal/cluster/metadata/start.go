package metadata

// This file decides what a node's start does to the cluster's stored settings.
//
// In Kafka each broker goes by its own server.properties, so a start that forgets
// log.retention.ms deletes all records older than a week. Here the settings that decide what is
// deleted, the [settings.ClusterDefaults], are stored in the metadata, and only the stored values
// act. An operator must still be able to change one by editing a file and restarting. So the
// metadata remembers what each node last gave, and a start is compared with that.
//
// For each such setting, the first of these rules that fits applies:
//
//  1. The start gives no value. Nothing changes.
//  2. It gives what the node gave last time. Nothing changes, since kafka-configs or another
//     node may have changed the setting since, and a restart must not undo that.
//  3. The value keeps at least as much as the one in force. It acts.
//  4. The value keeps less, and may be an accident: see mayBeASlip. It is ignored.
//  5. The value keeps less, and may be older than the one in force. Either this is the first
//     start of a data directory, or the value comes from a file or variable, the node has never
//     given the setting, and someone has changed it from the built-in value. The value is
//     remembered and does not act, so that the next edit does.
//  6. The value keeps less, and is an edit. It acts.
//
// The starting node works all this out, and proposes the result as a [StoreSettings]. So these
// rules may change between releases, while what a stored command does may not.
//
// Security is remembered alike. The metadata has the most that each node has ever enforced, and
// [Image.Required] tells a start the least that it may enforce.

import (
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/settings"
)

// A Start is what a node was started with, as far as that decides what is deleted and who
// is admitted. The metadata keeps one for each node, which sums up all of that node's starts.
type Start struct {
	Directory ID `json:"directory,omitzero"`
	// Given has the cluster defaults that the start set. In the metadata, it has what the
	// node last gave for each, at whichever start.
	Given settings.Given `json:"given,omitempty"`
	// Enforced is, in the metadata, the most that any start of the node has enforced.
	Enforced settings.Enforcement `json:"enforced,omitzero"`
}

// PlanStart returns the command that stores a node's start, by the rules above, and whether it would change anything.
func (m *Image) PlanStart(node int32, start Start) (_ StoreSettings, changes bool) {
	was := m.Starts[node]
	now := Start{Directory: start.Directory, Given: settings.Given{}, Enforced: was.Enforced.Union(start.Enforced)}
	maps.Copy(now.Given, was.Given)
	c := m.unchangedSettings()
	for _, d := range settings.ClusterDefaults {
		value, gives := start.Given.Winner(d.Name)
		last, gaveBefore := was.Given.Winner(d.Name)
		if !gives {
			continue
		}
		inForce := m.DefaultInForce(d)
		mayBeOutdated := !gaveBefore && !start.Given[d.Name][0].IsTyped() && !d.IsBuiltIn(inForce)
		switch {
		case gaveBefore && d.Same(value, last):
		case d.KeepsAsMuch(value, inForce):
			c.putInForce(d.Name, value)
		case mayBeASlip(d, start.Given[d.Name], was.Given[d.Name]):
			continue // the value is not remembered either, or undoing the slip would look like an edit
		case was.Directory == start.Directory && !mayBeOutdated:
			c.putInForce(d.Name, value)
		}
		now.Given[d.Name] = withAbsentSources(start.Given[d.Name], was.Given[d.Name])
	}
	c.Starts = with(c.Starts, node, now)
	return c, now.Directory != was.Directory || now.Enforced != was.Enforced || !maps.EqualFunc(now.Given, was.Given, slices.Equal)
}

// WithoutEditsThatKeepLess returns the part of a start that is safe to store before the node
// opens its logs. The rest waits until nothing can fail, so that a failed start deletes nothing.
func (m *Image) WithoutEditsThatKeepLess(node int32, start Start) Start {
	if m.Starts[node].Directory != start.Directory {
		return start // the first start of a directory has no such edits
	}
	start.Given = maps.Clone(start.Given)
	for _, d := range settings.ClusterDefaults {
		if value, gives := start.Given.Winner(d.Name); gives && !d.KeepsAsMuch(value, m.DefaultInForce(d)) {
			delete(start.Given, d.Name)
		}
	}
	return start
}

// mayBeASlip reports whether a start's value may differ from the last without anyone having
// chosen to keep less. There are two such cases:
//
//   - The value was overruled by a stronger source, such as a flag, that is now left out, and it
//     has not been lowered since.
//   - It is the built-in value, which Kafka's stock file spells out. That counts as a choice only
//     if it is given directly, by a node that has given the setting before.
func mayBeASlip(d settings.ClusterDefault, now, last []settings.Mention) bool {
	winner := now[0]
	isBuiltIn := d.IsBuiltIn(winner.Value)
	if len(last) == 0 {
		return isBuiltIn
	}
	wasOverruled := slices.ContainsFunc(last[1:], func(m settings.Mention) bool {
		return m.Source == winner.Source && m.Name == winner.Name && d.KeepsAsMuch(winner.Value, m.Value)
	})
	return wasOverruled && !slices.Contains(now, last[0]) || isBuiltIn && !winner.IsTyped()
}

// withAbsentSources adds to a start's mentions what other sources gave at earlier starts, so that
// mayBeASlip still knows those values if their sources come back.
func withAbsentSources(now, last []settings.Mention) []settings.Mention {
	absent := slices.DeleteFunc(slices.Clone(last), func(old settings.Mention) bool {
		return slices.ContainsFunc(now, func(m settings.Mention) bool { return m.Source == old.Source })
	})
	return slices.Concat(now, absent)
}

func (m *Image) unchangedSettings() StoreSettings {
	return StoreSettings{SettingsIndex: m.SettingsIndex, BrokerSettings: m.BrokerSettings, StoredSettings: m.StoredSettings, Starts: m.Starts}
}

// putInForce stores a value, and removes the dynamic values that would win over it.
func (c *StoreSettings) putInForce(name, value string) {
	c.StoredSettings = with(c.StoredSettings, name, value)
	for broker, values := range c.BrokerSettings {
		if _, set := values[name]; set {
			c.BrokerSettings = with(c.BrokerSettings, broker, without(values, name))
		}
	}
}

// PlanFirstSettings returns the settings to store when the metadata is raised to
// [StoredSettingsVersion]. Until then each node went by its own start, so the value that keeps
// most is taken. A node that gave none went by the built-in value, but that counts only if there
// are topics: a new cluster takes what any founder gives.
func (m *Image) PlanFirstSettings(starts map[int32]Start) StoreSettings {
	c := m.unchangedSettings()
	c.Starts = starts
	if m.SettingsIndex == 0 {
		// Nobody has altered a setting, so these came with an import of the first release.
		c.StoredSettings, c.BrokerSettings = importedByVersion1(m.BrokerSettings[EveryBroker]), nil
	}
	for _, d := range settings.ClusterDefaults {
		var values []string
		for _, node := range slices.Sorted(maps.Keys(starts)) {
			if given, gives := starts[node].Given.Winner(d.Name); gives {
				values = append(values, given)
			}
		}
		if imported, ok := c.StoredSettings[d.Name]; ok {
			values = slices.DeleteFunc(values, func(given string) bool { return !d.KeepsAsMuch(given, imported) })
			values = append(values, imported)
		} else if values != nil && len(values) < len(starts) && m.partitions > 0 {
			values = append(values, settings.BuiltInDefault(d.Name))
		}
		if values != nil {
			c.StoredSettings = with(c.StoredSettings, d.Name, d.KeepsMost(values...))
		}
	}
	return c
}

// importedByVersion1 leaves out min.insync.replicas=1. Kafka writes that into its
// metadata by itself, and the first release could not tell it from a user's choice.
func importedByVersion1(defaults settings.Values) settings.Values {
	const minInSync = "min.insync.replicas"
	if defaults[minInSync] == "1" {
		return without(defaults, minInSync)
	}
	return defaults
}

// Required returns the least that a start of a node must enforce: all that the node itself
// has ever enforced, and all that any other node has. Logins are the exception. Of those, only
// the weakest scope among the nodes that ask for any is required of the others, so that an
// operator can close open listeners one node at a time.
func (m *Image) Required(node int32) settings.Enforcement {
	if m.Version() < StoredSettingsVersion {
		// Version 1 does not say what was enforced, but nobody makes users or ACLs for an open cluster.
		required := settings.Enforcement{ACLs: len(m.ACLs) > 0}
		if len(m.Users.ByName) > 0 {
			required.Logins = settings.LoginsOnSomeListeners
		}
		return required
	}
	var all settings.Enforcement
	weakest := settings.LoginsEverywhere
	for _, start := range m.Starts {
		all = all.Union(start.Enforced)
		if start.Enforced.Logins > settings.NoLogins {
			weakest = min(weakest, start.Enforced.Logins)
		}
	}
	all.Logins = min(all.Logins, weakest)
	return all.Union(m.Starts[node].Enforced)
}
