// Package acl decides who may do what, as Kafka's StandardAuthorizer does: a rule that
// denies wins over any that allows, and without a rule the answer is no. The package
// holds no state: a [Set] is an immutable value, which the cluster's metadata carries.
package acl

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Anonymous is the principal of a client that has not authenticated.
	Anonymous = "User:ANONYMOUS"
	// ClusterName is the name of the one resource of type CLUSTER.
	ClusterName = "kafka-cluster"
	// Wildcard stands for every name or host, and Everyone for every principal.
	Wildcard, Everyone = "*", "User:*"

	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	maxTextBytes      = 1 << 10
)

// A Resource is something that rules protect.
type Resource struct {
	Kind kmsg.ACLResourceType
	Name string
}

// A Caller is a principal at an IP address.
type Caller struct{ Principal, Host string }

// A Rule is one ACL.
type Rule struct {
	Kind       kmsg.ACLResourceType        `json:"kind"`
	Name       string                      `json:"name"`
	Pattern    kmsg.ACLResourcePatternType `json:"pattern"`
	Principal  string                      `json:"principal"`
	Host       string                      `json:"host"`
	Operation  kmsg.ACLOperation           `json:"operation"`
	Permission kmsg.ACLPermissionType      `json:"permission"`
}

// String describes the rule for a message, with its texts quoted.
func (r Rule) String() string {
	return fmt.Sprintf("%s %q from %q to %s %s %s %q", r.Permission, r.Principal, r.Host, r.Operation, r.Pattern, r.Kind, r.Name)
}

// Check tells why a rule cannot be created.
func (r Rule) Check() error {
	switch texts := r.Name + " " + r.Principal + " " + r.Host; {
	case r.Kind <= kmsg.ACLResourceTypeAny || r.Kind > kmsg.ACLResourceTypeUser:
		return errors.New("a rule needs one kind of resource")
	case r.Pattern != literal && r.Pattern != prefixed:
		return errors.New("a rule's pattern must be literal or prefixed")
	case r.Operation <= kmsg.ACLOperationAny || r.Operation > kmsg.ACLOperationDescribeTokens:
		return errors.New("a rule needs one operation")
	case r.Permission != kmsg.ACLPermissionTypeAllow && !r.denies():
		return errors.New("a rule must allow or deny")
	case max(len(r.Name), len(r.Principal), len(r.Host)) > maxTextBytes || !utf8.ValidString(texts):
		return fmt.Errorf("a name, principal or host must be UTF-8 of at most %d bytes", maxTextBytes)
	case r.Name == "":
		return errors.New("the resource's name is empty")
	case r.Kind == kmsg.ACLResourceTypeCluster && r.Name != ClusterName:
		return errors.New("the cluster's name is " + ClusterName)
	case !strings.Contains(r.Principal, ":"):
		return fmt.Errorf("the principal %q is not TYPE:NAME, such as User:alice", r.Principal)
	}
	return r.CheckHost()
}

func (r Rule) denies() bool { return r.Permission == kmsg.ACLPermissionTypeDeny }

// covers reports whether the rule's resource pattern matches a resource's name.
func (r Rule) covers(name string) bool {
	if r.Pattern == prefixed {
		return strings.HasPrefix(name, r.Name)
	}
	return r.Name == name || r.Name == Wildcard
}

// concerns reports whether the rule applies to a caller and an operation. A rule that
// allows READ, WRITE, DELETE or ALTER implies DESCRIBE, and ALTER_CONFIGS implies
// DESCRIBE_CONFIGS. A rule that denies implies nothing.
func (r Rule) concerns(who Caller, op kmsg.ACLOperation) bool {
	switch {
	case r.Principal != who.Principal && r.Principal != Everyone, !r.matchesHost(who.Host):
		return false
	case r.Operation == op || r.Operation == kmsg.ACLOperationAll:
		return true
	case r.denies():
		return false
	case op == kmsg.ACLOperationDescribe:
		return r.Operation == kmsg.ACLOperationRead || r.Operation == kmsg.ACLOperationWrite ||
			r.Operation == kmsg.ACLOperationDelete || r.Operation == kmsg.ACLOperationAlter
	}
	return op == kmsg.ACLOperationDescribeConfigs && r.Operation == kmsg.ACLOperationAlterConfigs
}

func compare(a, b Rule) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Principal, b.Principal),
		cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

// A Filter picks rules for DescribeAcls and DeleteAcls. A nil name, principal or host
// matches any. As in Kafka, a host is compared as text, so that deleting the rule for a
// network does not delete the rules for addresses within it.
type Filter kmsg.DeleteACLsRequestFilter

// Check refuses a filter with a number that Kafka does not have.
func (f *Filter) Check() error {
	if f.ResourceType < kmsg.ACLResourceTypeAny || f.ResourceType > kmsg.ACLResourceTypeUser ||
		f.ResourcePatternType < kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType > prefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > kmsg.ACLOperationDescribeTokens ||
		f.PermissionType < kmsg.ACLPermissionTypeAny || f.PermissionType > kmsg.ACLPermissionTypeAllow {
		return errors.New("the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

func (f *Filter) matches(r Rule) bool {
	is := func(want *string, text string) bool { return want == nil || *want == text }
	named := is(f.ResourceName, r.Name) && (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == r.Pattern)
	if f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch {
		named = f.ResourceName == nil || r.covers(*f.ResourceName)
	}
	return named && is(f.Principal, r.Principal) && is(f.Host, r.Host) &&
		(f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == r.Kind) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == r.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == r.Permission)
}
