package settings

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A refusal names the values of an inert setting that promise what kauri does not do. To
// accept such a value would let its author rely on it, for a limit or a policy that never holds.
type refusal struct {
	name string
	promising
	lack string // what kauri lacks, as the error says it
}

// promising picks the refused values, and describes them for docs/settings.md.
type promising struct {
	inWords string
	matches func(value string) bool
}

const (
	noPolicy     = "it runs no Java classes, so the policy would not hold"
	noTiering    = "it has no tiered storage, so nothing would be copied there"
	noCleanerOff = "it always compacts topics whose cleanup.policy says so, and would delete records that Kafka kept"
	noIPLimit    = "its only limit on connections is the broker's max.connections, so these would be let in"
	noThrottle   = "it has no throttles, so replicas would be copied at full speed"
	noTokens     = "it has no delegation tokens"
	noProviders  = "its TLS is Go's, and no Java provider would be used"
	noInlinePEM  = "it reads keys and certificates from files. Use ssl.keystore.location and ssl.truststore.location"
)

var refusals = []refusal{
	{"remote.storage.enable", is("true"), noTiering},
	{"remote.log.storage.system.enable", is("true"), noTiering},
	{"log.cleaner.enable", is("false"), noCleanerOff},
	{"log.cleaner.threads", below(1), noCleanerOff},
	{"cordoned.log.dirs", anyValue, "it would still place new partitions in its one data directory"},
	{"process.roles", promising{"controller alone", isOnlyController}, "each node is also a broker"},
	{"zookeeper.metadata.migration.enable", is("true"), "it cannot take part in a migration from ZooKeeper"},
	{"transaction.two.phase.commit.enable", is("true"), "it has no two-phase commit, and aborts every transaction that times out"},
	{"group.share.enable", is("true"), "it has no share groups"},

	{"create.topic.policy.class.name", anyValue, noPolicy},
	{"alter.config.policy.class.name", anyValue, noPolicy},
	{"client.quota.callback.class", anyValue, "it has no quotas"},
	{"config.providers", anyValue, "it runs no Java classes, so each ${...} would be taken as it is written"},
	{"max.connections", belowMax(maxInt), noIPLimit},
	{"max.connections.per.ip", belowMax(maxInt), noIPLimit},
	{"max.connections.per.ip.overrides", anyValue, noIPLimit},
	{"max.connection.creation.rate", belowMax(maxInt), noIPLimit},
	{"leader.replication.throttled.rate", belowMax(maxLong), noThrottle},
	{"follower.replication.throttled.rate", belowMax(maxLong), noThrottle},

	{"sasl.jaas.config", promising{"any module but ScramLoginModule", hasOtherLoginModule},
		"it reads no JAAS. Make users with sasl.initial.user and 'kauri user set'"},
	{"sasl.server.callback.handler.class", anyValue, "it runs no Java classes, and checks passwords against its own users"},
	{"principal.builder.class", promising{"any but DefaultKafkaPrincipalBuilder", isCustomBuilder},
		"it runs no Java classes. See ssl.principal.mapping.rules"},
	{"connections.max.reauth.ms", promising{"above 0", isPositive}, "a connection authenticates only once"},
	{"delegation.token.secret.key", anyValue, noTokens},
	{"delegation.token.master.key", anyValue, noTokens},
	{"ssl.engine.factory.class", anyValue, noProviders},
	{"ssl.provider", anyValue, noProviders},
	{"security.providers", anyValue, noProviders},
	{"ssl.cipher.suites", anyValue, "it uses Go's choice of ciphers. To narrow that, set ssl.enabled.protocols=TLSv1.3"},
	{"ssl.key.password", anyValue, "it reads no encrypted key. Decrypt it with 'openssl pkey', and protect the file instead"},
	{"ssl.keystore.key", anyValue, noInlinePEM},
	{"ssl.keystore.certificate.chain", anyValue, noInlinePEM},
	{"ssl.truststore.certificates", anyValue, noInlinePEM},
}

// checkPromise refuses a well-formed value of an inert setting that kauri would not live up to.
func (d definition) checkPromise(name, value string) error {
	i := slices.IndexFunc(refusals, func(r refusal) bool { return r.name == d.name })
	if i < 0 || !refusals[i].matches(strings.TrimSpace(value)) {
		return nil
	}
	given := printable(name)
	if d.kind != kmsg.ConfigTypePassword {
		given += fmt.Sprintf("=%.100q", value)
	}
	return fmt.Errorf("kauri cannot honour %s: %s. Remove the setting to go without it", given, refusals[i].lack)
}

var anyValue = promising{"any value", func(value string) bool { return value != "" }}

func is(word string) promising {
	return promising{word, func(value string) bool { return strings.EqualFold(value, word) }}
}

func below(least int64) promising {
	return promising{fmt.Sprint("below ", least), func(value string) bool { return checkedNumber(value) < least }}
}

// belowMax picks every real limit, since Kafka writes no limit as the type's largest number.
func belowMax(largest string) promising {
	return promising{"any limit", below(checkedNumber(largest)).matches}
}

func isPositive(value string) bool { return checkedNumber(value) > 0 }

// checkedNumber reads a value that is known to be a whole number.
func checkedNumber(value string) int64 {
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

func isOnlyController(roles string) bool {
	return hasRole(roles, "controller") && !hasRole(roles, "broker")
}

func hasRole(roles, role string) bool {
	return slices.Contains(SplitList(strings.ToLower(roles)), role)
}

func isCustomBuilder(value string) bool {
	return value != "" && !strings.HasSuffix(value, ".DefaultKafkaPrincipalBuilder")
}

// scramOnly is the JAAS that Kafka demands of a SCRAM listener. It defines no user:
// Kafka keeps those in its metadata, as kauri does.
var scramOnly = regexp.MustCompile(`^org\.apache\.kafka\.common\.security\.scram\.ScramLoginModule\s+required\b([^;"]|"[^"]*")*;$`)

func hasOtherLoginModule(value string) bool { return value != "" && !scramOnly.MatchString(value) }
