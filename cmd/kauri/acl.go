package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func aclCommand() *cobra.Command {
	add := aclVerb("add", "Allow or deny operations on resources", addRules)
	add.Example = "  kauri acl add --principal alice --operation write --topic orders\n" +
		"  kauri acl add --principal bob --operation read --topic orders --group billing- --prefixed"
	return family("acl", "Add, list and delete the rules of who may do what", add,
		aclVerb("list", "List the rules that the flags pick, or all", listRules), aclVerb("delete", "Delete the rules that the flags pick", deleteRules))
}

// ruleFlags name rules: one for each resource and operation.
type ruleFlags struct {
	principal, host         string
	resources               []acl.Resource
	operations              []kmsg.ACLOperation
	cluster, prefixed, deny bool
}

func aclVerb(name, short string, run func(context.Context, *cluster, *ruleFlags) ([]acl.Rule, error)) *cobra.Command {
	cmd, f := &cobra.Command{Use: name, Short: short, Args: arguments(0, 0, "only flags")}, new(ruleFlags)
	flags := cmd.Flags()
	named := func(flag, usage string, take func(string) error) {
		flags.Func(flag, usage, func(text string) error {
			if text == "" { // as from an unset variable, which must not widen a deletion
				return errors.New("it is empty")
			}
			return take(text)
		})
	}
	named("principal", "the user's `NAME`, or * for all", func(text string) error {
		if f.principal != "" {
			return errors.New("give one principal")
		}
		f.principal = "User:" + strings.TrimPrefix(text, "User:")
		return nil
	})
	named("host", "the client's `IP` address, a network such as 10.0.0.0/8, or * for all", func(text string) error {
		if f.host != "" {
			return errors.New("give one host")
		}
		f.host = text
		return nil
	})
	named("operation", "`NAME`,... of read, write, create, delete, alter, describe, describe-configs, alter-configs, idempotent-write, cluster-action, all", f.addOperations)
	for flag, kind := range map[string]kmsg.ACLResourceType{
		"topic": kmsg.ACLResourceTypeTopic, "group": kmsg.ACLResourceTypeGroup, "transactional-id": kmsg.ACLResourceTypeTransactionalId,
	} {
		named(flag, "a "+flag+" by `NAME`, or * for all; may be repeated", func(text string) error {
			f.resources = append(f.resources, acl.Resource{Kind: kind, Name: text})
			return nil
		})
	}
	flags.BoolVar(&f.cluster, "cluster", false, "the cluster itself")
	flags.BoolVar(&f.prefixed, "prefixed", false, "the names are prefixes")
	flags.BoolVar(&f.deny, "deny", false, "rules that deny, which win over those that allow")
	cmd.RunE = withCluster(func(ctx context.Context, c *cluster, out *terminal.Output, _ []string) error {
		if f.cluster {
			f.resources = append(f.resources, acl.Resource{Kind: kmsg.ACLResourceTypeCluster, Name: acl.ClusterName})
		}
		rules, err := run(ctx, c, f)
		if err == nil || rules != nil {
			printList(out, acl.Set(nil).With(rules, nil), "PRINCIPAL HOST PERMISSION OPERATION KIND PATTERN NAME", func(r acl.Rule) []any {
				return []any{r.Principal, r.Host, r.Permission, r.Operation, r.Kind, r.Pattern, r.Name}
			})
		}
		return admin.Cannot(err, "%s ACLs", name)
	})
	return cmd
}

func (f *ruleFlags) addOperations(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		op, err := kmsg.ParseACLOperation(strings.TrimSpace(name))
		if err != nil {
			return fmt.Errorf("there is no operation %q", name)
		}
		f.operations = append(f.operations, op)
	}
	return nil
}

// shortHost returns --host as a new rule gets it: an address is written in its shortest form.
func (f *ruleFlags) shortHost() string {
	if address, err := netip.ParseAddr(f.host); err == nil {
		return address.Unmap().String()
	}
	return f.host
}

// filters returns the filters that pick stored rules. A broker compares a filter's host as text,
// so there are filters both for the spelling that was typed and for the one that 'kauri acl add'
// stores.
func (f *ruleFlags) filters() []kmsg.DeleteACLsRequestFilter {
	filters := f.filtersFor(f.host)
	if short := f.shortHost(); short != f.host {
		filters = append(filters, f.filtersFor(short)...)
	}
	return filters
}

// filtersFor returns a filter for each resource and operation. A field whose flag was not given
// matches anything.
func (f *ruleFlags) filtersFor(host string) (filters []kmsg.DeleteACLsRequestFilter) {
	given := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	resources, operations := f.resources, f.operations
	if resources == nil {
		resources = []acl.Resource{{Kind: kmsg.ACLResourceTypeAny}}
	}
	if operations == nil {
		operations = []kmsg.ACLOperation{kmsg.ACLOperationAny}
	}
	for _, resource := range resources {
		for _, op := range operations {
			filter := kmsg.DeleteACLsRequestFilter{
				ResourceType: resource.Kind, ResourceName: given(resource.Name), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: given(f.principal), Host: given(host), Operation: op, PermissionType: kmsg.ACLPermissionTypeAny,
			}
			if f.prefixed && resource.Kind != kmsg.ACLResourceTypeCluster {
				filter.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
			} else if f.resources == nil {
				filter.ResourcePatternType = kmsg.ACLResourcePatternTypeAny
			}
			if f.deny {
				filter.PermissionType = kmsg.ACLPermissionTypeDeny
			}
			filters = append(filters, filter)
		}
	}
	return filters
}

func addRules(ctx context.Context, c *cluster, f *ruleFlags) (added []acl.Rule, failure error) {
	if f.principal == "" || f.operations == nil || f.resources == nil {
		return nil, errors.New("give --principal, --operation, and one of --topic, --group, --transactional-id and --cluster")
	}
	permission, request := kmsg.ACLPermissionTypeAllow, kmsg.NewPtrCreateACLsRequest()
	if f.deny {
		permission = kmsg.ACLPermissionTypeDeny
	}
	host := cmp.Or(f.shortHost(), acl.Wildcard)
	// Kafka would accept a host name, in a rule that then never matches.
	if err := (acl.Rule{Host: host, Permission: permission}).CheckHost(); err != nil {
		return nil, err
	}
	for _, r := range f.filtersFor(host) {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: r.ResourceType, ResourceName: *r.ResourceName, ResourcePatternType: r.ResourcePatternType,
			Principal: f.principal, Host: host, Operation: r.Operation, PermissionType: permission,
		})
	}
	response, err := request.RequestWith(ctx, c.Kgo)
	if err != nil || len(response.Results) != len(request.Creations) {
		return nil, cmp.Or(err, admin.ErrUnanswered)
	}
	for i, r := range request.Creations {
		if result := response.Results[i]; result.ErrorCode != 0 {
			failure = admin.ResponseError(result.ErrorCode, result.ErrorMessage)
			continue
		}
		added = append(added, acl.Rule{
			Kind: r.ResourceType, Name: r.ResourceName, Pattern: r.ResourcePatternType, Principal: r.Principal, Host: r.Host, Operation: r.Operation, Permission: permission,
		})
	}
	return added, failure
}

func listRules(ctx context.Context, c *cluster, f *ruleFlags) (rules []acl.Rule, _ error) {
	for _, q := range f.filters() {
		if q.ResourcePatternType == kmsg.ACLResourcePatternTypeLiteral { // also list the prefixed and wildcard rules that cover the name
			q.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch
		}
		response, err := (&kmsg.DescribeACLsRequest{
			ResourceType: q.ResourceType, ResourceName: q.ResourceName, ResourcePatternType: q.ResourcePatternType,
			Principal: q.Principal, Host: q.Host, Operation: q.Operation, PermissionType: q.PermissionType,
		}).RequestWith(ctx, c.Kgo)
		if err == nil {
			err = admin.ResponseError(response.ErrorCode, response.ErrorMessage)
		}
		if err != nil {
			return nil, err
		}
		for _, on := range response.Resources {
			for _, r := range on.ACLs {
				rules = append(rules, acl.Rule{
					Kind: on.ResourceType, Name: on.ResourceName, Pattern: on.ResourcePatternType, Principal: r.Principal, Host: r.Host, Operation: r.Operation, Permission: r.PermissionType,
				})
			}
		}
	}
	return rules, nil
}

func deleteRules(ctx context.Context, c *cluster, f *ruleFlags) (deleted []acl.Rule, failure error) {
	if f.principal == "" && f.resources == nil {
		return nil, errors.New("give --principal or a resource")
	}
	response, err := (&kmsg.DeleteACLsRequest{Filters: f.filters()}).RequestWith(ctx, c.Kgo)
	if err != nil {
		return nil, err
	}
	for _, result := range response.Results {
		failure = cmp.Or(failure, admin.ResponseError(result.ErrorCode, result.ErrorMessage))
		for _, r := range result.MatchingACLs {
			failure = cmp.Or(failure, admin.ResponseError(r.ErrorCode, r.ErrorMessage))
			if r.ErrorCode == 0 {
				deleted = append(deleted, acl.Rule{
					Kind: r.ResourceType, Name: r.ResourceName, Pattern: r.ResourcePatternType, Principal: r.Principal, Host: r.Host, Operation: r.Operation, Permission: r.PermissionType,
				})
			}
		}
	}
	if deleted == nil && failure == nil {
		failure = errors.New("none matches; see 'kauri acl list'")
	}
	return deleted, failure
}
