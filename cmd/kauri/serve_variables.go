package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"

	"github.com/kauri/kauri/internal/settings"
)

// serve reads three kinds of environment variable:
//
//   - KAURI_X stands for the flag --x if there is one, and else for the broker setting x.
//   - KAURI_FALLBACK_X is a deployment's default for the setting x.
//   - KAFKA_X and KAFKA_CFG_X are settings as Kafka's and Bitnami's images spell them, and
//     act only with --kafka-env.
//
// Other programs use these prefixes too, so a variable that stands for nothing is only warned of.
// If it looks like a misspelling of a flag or setting, the start is refused.

const (
	// A fallback is a default of a deployment, such as the image. It loses even to --config.
	fallbackPrefix = "KAURI_FALLBACK_"
	kafkaPrefix    = "KAFKA_"
	bitnamiPrefix  = "KAFKA_CFG_"
)

var (
	// Kubernetes sets these for each service whose name begins with kauri or kafka.
	serviceVariable = regexp.MustCompile(`(^|_)(SERVICE_(HOST|PORT(_.+)?)|PORT(_\d+_(TCP|UDP|SCTP)(_.+)?)?)$`)

	// javaVariable matches what Kafka's images and scripts take for the JVM, and not for the broker.
	javaVariable = regexp.MustCompile(`^KAFKA_(VERSION|HOME|DEBUG|(.+_)?OPTS|JMX_.+|(TOOLS_)?LOG4J_.+)$`)

	// Variables spell settings as in Kafka's Docker image.
	settingSpelling  = strings.NewReplacer("___", "-", "__", "_", "_", ".")
	variableSpelling = strings.NewReplacer("-", "___", "_", "__", ".", "_")
	// Bitnami's image cannot spell an underscore, and makes an exception for these two listener
	// names.
	bitnamiSpelling = strings.NewReplacer("name.sasl.ssl.", "name.sasl_ssl.", "name.sasl.plaintext.", "name.sasl_plaintext.")
)

// flagSettings has, for a flag of serve, the settings that it overrides.
var flagSettings = map[string][]string{
	"data-dir":    {"log.dirs", "log.dir"},
	"listen":      {settings.Listeners},
	"advertise":   {settings.AdvertisedListeners},
	"node-id":     {"node.id", "broker.id"},
	"controllers": {"controller.quorum.voters"},
	"no-sync":     {settings.NoSync},
	"join":        {settings.Join},
	"metrics":     {metricsSetting},
	"pprof":       {pprofSetting},
}

// An environment holds the settings that variables give. Its errors and warnings never include a
// setting's value, which may be a secret.
type environment struct {
	own, kafka, fallbacks settings.Values

	unknown []string // variables that stand for nothing, and resemble no setting
	unread  []string // variables that would be Kafka's settings under --kafka-env
}

// readEnvironment sets each flag of serve that has a variable, unless the command line gave the
// flag or, with --set, its setting. It returns the settings in the other variables.
func readEnvironment(environ []string, flags *pflag.FlagSet, typed settings.Values) (*environment, error) {
	e := &environment{own: settings.Values{}, kafka: settings.Values{}, fallbacks: settings.Values{}}
	// KAURI_ variables come first, since KAURI_KAFKA_ENV says whether to read the KAFKA_ ones.
	for _, prefix := range []string{variablePrefix, kafkaPrefix} {
		for _, entry := range slices.Sorted(slices.Values(environ)) {
			variable, value, _ := strings.Cut(entry, "=")
			if !strings.HasPrefix(variable, prefix) || serviceVariable.MatchString(variable) {
				continue
			}
			var err error
			if prefix == variablePrefix {
				err = e.readOwn(variable, strings.TrimSpace(value), flags, typed)
			} else {
				err = e.readKafka(variable, strings.TrimSpace(value), flags.Lookup("kafka-env").Value.String() == "true")
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return e, nil
}

func (e *environment) readOwn(variable, value string, flags *pflag.FlagSet, typed settings.Values) error {
	name := strings.TrimPrefix(variable, variablePrefix)
	if value == "" || slices.Contains(clientVariables, name) {
		return nil
	}
	if strings.HasPrefix(variable, fallbackPrefix) {
		return e.addFallback(variable, value)
	}
	flag, uses := strings.ReplaceAll(strings.ToLower(name), "_", "-"), []string{value}
	if flag == "topics" || flag == "topic" {
		flag, uses = "topic", strings.Fields(value)
	}
	if flags.Lookup(flag) == nil || !hasVariable(flag) {
		if meant := nearFlag(flag, flags); meant != "" && !settings.IsBrokerSetting(settingOf(variablePrefix, variable)) {
			return misspelled(variable, variablePrefix+strings.ReplaceAll(meant, "-", "_"))
		}
		return e.add(e.own, variablePrefix, variable, value)
	}
	isTyped := func(setting string) bool { _, ok := typed[setting]; return ok }
	if flags.Changed(flag) || slices.ContainsFunc(flagSettings[flag], isTyped) {
		return nil
	}
	for _, use := range uses {
		if err := flags.Set(flag, use); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// addFallback refuses a setting that the cluster stores, such as a retention. A start that gives
// such a setting replaces the stored value, which a mere default must not do.
func (e *environment) addFallback(variable, value string) error {
	if given := settings.GivenDefaults(settings.Values{settingOf(fallbackPrefix, variable): value}, nil); len(given) > 0 {
		return fmt.Errorf("%s would replace the value that the cluster has stored, so it cannot be a fallback; if that is meant, use %s",
			variable, variablePrefix+strings.TrimPrefix(variable, fallbackPrefix))
	}
	return e.add(e.fallbacks, fallbackPrefix, variable, value)
}

func hasVariable(flag string) bool { return flag != "set" && flag != "help" }

// nearFlag returns the flag of which name looks like a misspelling, or "".
func nearFlag(name string, flags *pflag.FlagSet) (meant string) {
	const lettersPerEdit = 5
	flags.VisitAll(func(flag *pflag.Flag) {
		if hasVariable(flag.Name) && levenshtein.ComputeDistance(name, flag.Name) <= max(len(flag.Name)/lettersPerEdit, 1) {
			meant = flag.Name
		}
	})
	return meant
}

func (e *environment) readKafka(variable, value string, wanted bool) error {
	prefix := kafkaPrefix
	if strings.HasPrefix(variable, bitnamiPrefix) {
		prefix = bitnamiPrefix
	}
	name := settingOf(prefix, variable)
	switch {
	case javaVariable.MatchString(variable):
	case value == "" && name != "log.cleanup.policy": // Kafka takes an empty policy as one that deletes nothing
	case wanted:
		return e.add(e.kafka, prefix, variable, value)
	case settings.IsBrokerSetting(name):
		e.unread = append(e.unread, variable)
	}
	return nil
}

func settingOf(prefix, variable string) string {
	name := settingSpelling.Replace(strings.ToLower(strings.TrimPrefix(variable, prefix)))
	if prefix == bitnamiPrefix {
		return bitnamiSpelling.Replace(name)
	}
	return name
}

// add puts a variable's setting into values.
func (e *environment) add(values settings.Values, prefix, variable, value string) error {
	name := settingOf(prefix, variable)
	if !settings.IsBrokerSetting(name) {
		if meant, near := settings.Nearest(name); near {
			return misspelled(variable, prefix+variableSpelling.Replace(meant))
		}
		e.unknown = append(e.unknown, variable)
		return nil
	}
	if other, twice := values[name]; twice && other != value {
		return fmt.Errorf("%s and another variable both stand for %s, with different values", variable, name)
	}
	values[name] = value
	return nil
}

func misspelled(variable, meant string) error {
	return fmt.Errorf("the variable %s stands for nothing; the nearest is %s", variable, strings.ToUpper(meant))
}
