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

	// settingSpelling is that of Kafka's Docker image.
	settingSpelling  = strings.NewReplacer("___", "-", "__", "_", "_", ".")
	variableSpelling = strings.NewReplacer("-", "___", "_", "__", ".", "_")
	// Bitnami's image has no way to spell an underscore, and so knows these two listeners.
	bitnamiSpelling = strings.NewReplacer("name.sasl.ssl.", "name.sasl_ssl.", "name.sasl.plaintext.", "name.sasl_plaintext.")
)

// standsFor has the settings that a flag of serve overrides.
var standsFor = map[string][]string{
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

// An environment is what the variables say to serve. Its errors and warnings never
// have the value of a setting, which may be a secret.
type environment struct {
	own, kafkas, fallbacks settings.Values

	unknown []string // variables that stand for nothing, and are near nothing
	unread  []string // variables that would be Kafka's settings under --kafka-env
}

// readEnvironment sets the flags of serve that have a variable, unless the flag or its
// setting was typed, and returns the rest.
func readEnvironment(environ []string, flags *pflag.FlagSet, typed settings.Values) (*environment, error) {
	e := &environment{own: settings.Values{}, kafkas: settings.Values{}, fallbacks: settings.Values{}}
	// Ours come first, since one of them may say whether to read Kafka's.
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
				err = e.readKafkas(variable, strings.TrimSpace(value), flags.Lookup("kafka-env").Value.String() == "true")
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
			return slip(variable, variablePrefix+strings.ReplaceAll(meant, "-", "_"))
		}
		return e.add(e.own, variablePrefix, variable, value)
	}
	isTyped := func(setting string) bool { _, ok := typed[setting]; return ok }
	if flags.Changed(flag) || slices.ContainsFunc(standsFor[flag], isTyped) {
		return nil
	}
	for _, use := range uses {
		if err := flags.Set(flag, use); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// addFallback refuses a default that deletes, since a start that gives one changes what the cluster has stored.
func (e *environment) addFallback(variable, value string) error {
	if given := settings.GivenDefaults(settings.Values{settingOf(fallbackPrefix, variable): value}, nil); len(given) > 0 {
		return fmt.Errorf("%s would replace the value that the cluster has stored, so it cannot be a fallback; if that is meant, use %s",
			variable, variablePrefix+strings.TrimPrefix(variable, fallbackPrefix))
	}
	return e.add(e.fallbacks, fallbackPrefix, variable, value)
}

func hasVariable(flag string) bool { return flag != "set" && flag != "help" }

// nearFlag returns the flag that name looks like a slip for, or "".
func nearFlag(name string, flags *pflag.FlagSet) (meant string) {
	const lettersPerEdit = 5
	flags.VisitAll(func(flag *pflag.Flag) {
		if hasVariable(flag.Name) && levenshtein.ComputeDistance(name, flag.Name) <= max(len(flag.Name)/lettersPerEdit, 1) {
			meant = flag.Name
		}
	})
	return meant
}

func (e *environment) readKafkas(variable, value string, wanted bool) error {
	prefix := kafkaPrefix
	if strings.HasPrefix(variable, bitnamiPrefix) {
		prefix = bitnamiPrefix
	}
	name := settingOf(prefix, variable)
	switch {
	case javaVariable.MatchString(variable):
	case value == "" && name != "log.cleanup.policy": // Kafka takes an empty policy as one that deletes nothing
	case wanted:
		return e.add(e.kafkas, prefix, variable, value)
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

// add puts a variable's setting into values. Other programs' variables share our prefixes,
// so one that stands for no setting is an error only if it looks like a slip for one.
func (e *environment) add(values settings.Values, prefix, variable, value string) error {
	name := settingOf(prefix, variable)
	if !settings.IsBrokerSetting(name) {
		if meant, near := settings.Nearest(name); near {
			return slip(variable, prefix+variableSpelling.Replace(meant))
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

func slip(variable, meant string) error {
	return fmt.Errorf("the variable %s stands for nothing; the nearest is %s", variable, strings.ToUpper(meant))
}
