package settings_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/interop/kafka"
)

// A definition is one setting as Kafka's own classes have it.
type definition struct {
	Name, Type, Fallback       string
	OfTopic, Internal, Dynamic bool
	Accepts                    map[string]bool
}

func (d definition) String() string {
	if d.OfTopic {
		return "the topic's " + d.Name
	}
	return "the broker's " + d.Name
}

func definitionsOf(t *testing.T, r kafka.Release) (all []definition) {
	t.Helper()
	must(t, json.Unmarshal(kafka.Run(t, r.Java("Definitions.java")...), &all))
	if len(all) < 200 {
		t.Fatalf("Kafka has only %d settings", len(all))
	}
	for i := range all {
		all[i].Name = strings.ToLower(all[i].Name)
	}
	return all
}

// described returns how kauri describes the setting if it has the value, or if value is nil.
func (d definition) described(value *string) (settings.Description, bool) {
	values := settings.Values{}
	if value != nil {
		values[d.Name] = *value
	}
	all := settings.DescribeBroker(settings.Layers{{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: values}})
	if d.OfTopic {
		all = settings.DescribeTopic(values, nil)
	}
	for _, ours := range all {
		isSynonym := slices.ContainsFunc(ours.Synonyms, func(o settings.Origin) bool { return o.Name == d.Name })
		if ours.Name == d.Name || isSynonym && !d.OfTopic {
			return ours, true
		}
	}
	return settings.Description{}, false
}

// try gives kauri the value, as a node that has been told its cluster.
func (d definition) try(value string) error {
	if d.OfTopic {
		_, err := settings.ResolveTopic(settings.Values{d.Name: value}, nil)
		return err
	}
	_, _, err := settings.ResolveBroker(settings.Values{settings.Join: "127.0.0.1:1", d.Name: value})
	return err
}

func wantAllKnown(t *testing.T, all []definition) {
	t.Helper()
	for _, d := range all {
		if _, known := d.described(&d.Fallback); !known {
			t.Errorf("kauri lacks %s", d)
		}
	}
}

func TestNoSettingIsMissing(t *testing.T) {
	t.Run("the release of the other tests", func(t *testing.T) { wantAllKnown(t, definitionsOf(t, kafka.UsualRelease())) })
	// Between them, these have every name that any release from 3.0 to 4.4 had.
	for _, version := range []string{"3.0.2", "3.7.2", "3.9.1", "4.0.0", "4.4.0"} {
		t.Run(version, func(t *testing.T) { wantAllKnown(t, definitionsOf(t, kafka.FetchRelease(t, version))) })
	}
}

// newestDefinitions returns each setting of 4.4 and 3.9 as the newer has it, but
// accepting the values that either does.
func newestDefinitions(t *testing.T) []definition {
	all := definitionsOf(t, kafka.FetchRelease(t, "4.4.0"))
	for _, older := range definitionsOf(t, kafka.FetchRelease(t, "3.9.1")) {
		i := slices.IndexFunc(all, func(d definition) bool { return d.String() == older.String() })
		if i < 0 {
			older.Internal = true // kauri lists neither what is gone nor what is internal
			all = append(all, older)
			continue
		}
		all[i].Accepts = eitherAccepts(all[i].Accepts, older.Accepts)
	}
	return all
}

// eitherAccepts joins two releases' verdicts. A value counts as refused only if both were asked.
func eitherAccepts(a, b map[string]bool) map[string]bool {
	joined := map[string]bool{}
	for _, value := range slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b))) {
		byA, askedA := a[value]
		byB, askedB := b[value]
		if byA || byB || askedA && askedB {
			joined[value] = byA || byB
		}
	}
	return joined
}

func TestSettingsWithoutEffectAreDefinedAsInKafka(t *testing.T) {
	for _, d := range newestDefinitions(t) {
		ours, _ := d.described(&d.Fallback)
		if settings.Acts(d.Name) || ours.Name != d.Name { // or it is a synonym in another unit
			continue
		}
		if ours.Kind.String() != d.Type {
			t.Errorf("%s has the type %s, and in Kafka %s", d, ours.Kind, d.Type)
		}
		// Kafka leaves log.roll.jitter.ms without a default, and takes that of log.roll.jitter.hours.
		if unset, listed := d.described(nil); listed == d.Internal || listed && unset.Value != d.Fallback && d.Name != "log.roll.jitter.ms" {
			t.Errorf("unset, %s is listed: %t, as %q. Kafka has %q", d, listed, unset.Value, d.Fallback)
		}
		if isOfSecurity := strings.HasPrefix(d.Name, "ssl.") || strings.HasPrefix(d.Name, "sasl.") || d.Name == "principal.builder.class"; isOfSecurity {
			d.Name = "listener.name.plaintext." + d.Name // Kafka changes those only for a listener
			ours, _ = d.described(&d.Fallback)
		}
		if ours.Name != d.Name || !d.OfTopic && ours.ReadOnly == d.Dynamic {
			t.Errorf("%s is described as %+v, and in Kafka it is dynamic: %t", d, ours, d.Dynamic)
		}
	}
}

// stricter has the values that Kafka's definition of a setting without effect takes, and kauri does not.
var stricter = map[string][]string{
	"group.coordinator.rebalance.protocols": {"unknown"},                                 // a slip of 3.9's
	"log.roll.jitter.ms":                    {"-1", "-2", "-3", "-32769", "-2147483649"}, // Kafka refuses them a step later
	"security.inter.broker.protocol":        {"SSL", "SASL_PLAINTEXT", "SASL_SSL"},       // without such a controller listener
}

func TestValuesAreJudgedAsByKafka(t *testing.T) {
	for _, d := range newestDefinitions(t) {
		acts := settings.Acts(d.Name)
		for value, accepted := range d.Accepts {
			switch err := d.try(value); {
			case err == nil && !accepted && !isLenience(d, value):
				t.Errorf("%s=%q: kauri takes it, and Kafka does not", d, value)
			case err == nil || !accepted:
			case acts && !d.OfTopic: // docs/settings.md has their bounds, and the test below tries Kafka's defaults
			case strings.Contains(err.Error(), "cannot honour"), slices.Contains(stricter[d.Name], value):
			default:
				t.Errorf("%s=%q: Kafka takes it, and kauri says: %v", d, value, err)
			}
		}
	}
}

// isLenience reports whether kauri takes a value on purpose that Kafka refuses.
func isLenience(d definition, value string) bool {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	isWider := err == nil && n > 0 && !d.OfTopic && (d.Type == "INT" || d.Type == "SHORT") && (n >= 1<<31 || d.Type == "SHORT")
	return isWider && (settings.Acts(d.Name) || d.Name == "log.roll.jitter.hours")
}

func TestKafkasDefaultsMayBeWrittenOut(t *testing.T) {
	// These defaults name what kauri lacks: Kerberos, Java's key stores, and ids that ZooKeeper hands out.
	lacking := []string{"sasl.enabled.mechanisms", "ssl.keystore.type", "ssl.truststore.type", "broker.id", "node.id"}
	for _, version := range []string{"3.9.1", "4.4.0"} {
		for _, d := range definitionsOf(t, kafka.FetchRelease(t, version)) {
			if err := d.try(d.Fallback); err != nil && d.Fallback != "" && !slices.Contains(lacking, d.Name) {
				t.Errorf("Kafka %s's default for %s: %v", version, d, err)
			}
		}
	}
}
