package config

import "reflect"

// read fills these structs from the file, and envconfig then fills them
// from the variables. No field has an envconfig or a default tag: the first would
// also read the name without its prefix, and the second would overwrite the file.

// topKeys are the settings of the whole broker.
type topKeys struct {
	IssuerURL            value `yaml:"issuer_url" split_words:"true"`
	IssuerKind           value `yaml:"issuer_kind" split_words:"true"`
	IssuerCAFile         value `yaml:"issuer_ca_file" split_words:"true"`
	IssuerAddress        value `yaml:"issuer_address" split_words:"true"`
	IssuerClientCertFile value `yaml:"issuer_client_cert_file" split_words:"true"`
	IssuerClientKeyFile  value `yaml:"issuer_client_key_file" split_words:"true"`
	SubjectTokenFile     value `yaml:"subject_token_file" split_words:"true"`
	SubjectTokenFrom     value `yaml:"subject_token_from" split_words:"true"`
	ClientAuth           value `yaml:"client_auth" split_words:"true"`
	ClientID             value `yaml:"client_id" split_words:"true"`
	ClientSecretFile     value `yaml:"client_secret_file" split_words:"true"`
	SubjectTokenType     value `yaml:"subject_token_type" split_words:"true"`
	Dir                  value `yaml:"dir"`
	Install              value `yaml:"install"`
	SocketGroup          value `yaml:"socket_group" split_words:"true"`
	MetricsAddr          value `yaml:"metrics_addr" split_words:"true"`
	LogLevel             value `yaml:"log_level" split_words:"true"`
	LogFormat            value `yaml:"log_format" split_words:"true"`
	Targets              value `yaml:"targets" form:"nested"`
	Hub                  value `yaml:"hub" form:"nested"`

	// These are only variables: read refuses a secret in the file.
	SubjectToken value `yaml:"subject_token" form:"secret" split_words:"true"`
	ClientSecret value `yaml:"client_secret" form:"secret" split_words:"true"`
}

// A keySet is any of the structs that a mapping of the file fills.
type keySet interface {
	topKeys | targetKeys | hubKeys | stateKeys | keeperKeys | accountKeys | callerKeys | grantKeys
}

// A field is one setting within those structs.
type field struct {
	*value
	// form is what the file may hold besides a single value: a list, or something nested that its reader checks.
	// The form secret is for a setting that only a variable may hold.
	form string
}

// fieldsOf has the fields by their keys.
func fieldsOf[Keys keySet](keys *Keys) map[string]field {
	fields := map[string]field{}
	for described, content := range reflect.ValueOf(keys).Elem().Fields() {
		fields[described.Tag.Get("yaml")] = field{content.Addr().Interface().(*value), described.Tag.Get("form")}
	}
	return fields
}
