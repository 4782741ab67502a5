<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:10 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.53129101e-02"/>
    <Info name="AnalysisType" value="Multiclass"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="Yes">2|4|6</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">MAXPOOL|2|2|1|2,BNORM,CONV|3|2|2|1|1|0|0|GAUSS,BNORM,RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="48">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="5" Expression="x5" Label="x5" Title="x5" Unit="" Internal="x5" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="6" Expression="x6" Label="x6" Title="x6" Unit="" Internal="x6" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="7" Expression="x7" Label="x7" Title="x7" Unit="" Internal="x7" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="8" Expression="x8" Label="x8" Title="x8" Unit="" Internal="x8" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="9" Expression="x9" Label="x9" Title="x9" Unit="" Internal="x9" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="10" Expression="x10" Label="x10" Title="x10" Unit="" Internal="x10" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="11" Expression="x11" Label="x11" Title="x11" Unit="" Internal="x11" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="12" Expression="x12" Label="x12" Title="x12" Unit="" Internal="x12" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="13" Expression="x13" Label="x13" Title="x13" Unit="" Internal="x13" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="14" Expression="x14" Label="x14" Title="x14" Unit="" Internal="x14" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="15" Expression="x15" Label="x15" Title="x15" Unit="" Internal="x15" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="16" Expression="x16" Label="x16" Title="x16" Unit="" Internal="x16" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="17" Expression="x17" Label="x17" Title="x17" Unit="" Internal="x17" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="18" Expression="x18" Label="x18" Title="x18" Unit="" Internal="x18" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="19" Expression="x19" Label="x19" Title="x19" Unit="" Internal="x19" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="20" Expression="x20" Label="x20" Title="x20" Unit="" Internal="x20" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="21" Expression="x21" Label="x21" Title="x21" Unit="" Internal="x21" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="22" Expression="x22" Label="x22" Title="x22" Unit="" Internal="x22" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="23" Expression="x23" Label="x23" Title="x23" Unit="" Internal="x23" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="24" Expression="x24" Label="x24" Title="x24" Unit="" Internal="x24" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="25" Expression="x25" Label="x25" Title="x25" Unit="" Internal="x25" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="26" Expression="x26" Label="x26" Title="x26" Unit="" Internal="x26" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="27" Expression="x27" Label="x27" Title="x27" Unit="" Internal="x27" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="28" Expression="x28" Label="x28" Title="x28" Unit="" Internal="x28" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="29" Expression="x29" Label="x29" Title="x29" Unit="" Internal="x29" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="30" Expression="x30" Label="x30" Title="x30" Unit="" Internal="x30" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="31" Expression="x31" Label="x31" Title="x31" Unit="" Internal="x31" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="32" Expression="x32" Label="x32" Title="x32" Unit="" Internal="x32" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="33" Expression="x33" Label="x33" Title="x33" Unit="" Internal="x33" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="34" Expression="x34" Label="x34" Title="x34" Unit="" Internal="x34" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="35" Expression="x35" Label="x35" Title="x35" Unit="" Internal="x35" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="36" Expression="x36" Label="x36" Title="x36" Unit="" Internal="x36" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="37" Expression="x37" Label="x37" Title="x37" Unit="" Internal="x37" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="38" Expression="x38" Label="x38" Title="x38" Unit="" Internal="x38" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="39" Expression="x39" Label="x39" Title="x39" Unit="" Internal="x39" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="40" Expression="x40" Label="x40" Title="x40" Unit="" Internal="x40" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="41" Expression="x41" Label="x41" Title="x41" Unit="" Internal="x41" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="42" Expression="x42" Label="x42" Title="x42" Unit="" Internal="x42" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="43" Expression="x43" Label="x43" Title="x43" Unit="" Internal="x43" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="44" Expression="x44" Label="x44" Title="x44" Unit="" Internal="x44" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="45" Expression="x45" Label="x45" Title="x45" Unit="" Internal="x45" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="46" Expression="x46" Label="x46" Title="x46" Unit="" Internal="x46" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="47" Expression="x47" Label="x47" Title="x47" Unit="" Internal="x47" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="3">
    <Class Name="a" Index="0"/>
    <Class Name="b" Index="1"/>
    <Class Name="c" Index="2"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="7" InputDepth="2" InputHeight="4" InputWidth="6" BatchSize="1" BatchDepth="20" BatchHeight="2" BatchWidth="24" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="M" WeightDecay="0.0000000000000000e+00">
    <MaxPoolLayer FilterHeight="2" FilterWidth="2" StrideRows="1" StrideCols="2"/>
    <BatchNormLayer Momentum="-1.0000000000000000e+00" Epsilon="9.9999997473787516e-05">
      <Training-mu Rows="1" Columns="2">
        2.252239227e+00  2.279164076e+00  
      </Training-mu>
      <Training-variance Rows="1" Columns="2">
        1.549920321e+00  1.477804542e+00  
      </Training-variance>
      <Gamma Rows="1" Columns="2">
        9.381325245e-01  1.004433393e+00  
      </Gamma>
      <Beta Rows="1" Columns="2">
        1.140756905e-02  1.811958551e-01  
      </Beta>
    </BatchNormLayer>
    <ConvLayer Depth="3" FilterHeight="2" FilterWidth="2" StrideRows="1" StrideCols="1" PaddingHeight="0" PaddingWidth="0" ActivationFunction="6">
      <Weights Rows="3" Columns="8">
        -7.559510469e-01  3.818784356e-01  -1.192044020e+00  -6.660010815e-01  -9.984350204e-01  -2.692984045e-01  -6.005151942e-02  4.351382330e-02  8.601667881e-01  -8.545568585e-01  -6.992135644e-01  1.377128720e+00  9.570839256e-02  1.526021957e-01  -5.904092193e-01  1.469014287e-01  -2.850477397e-01  8.348676562e-01  -3.757072389e-01  1.298574209e+00  1.232861400e+00  -1.069390416e+00  8.195791841e-01  -3.950529099e-01  
      </Weights>
      <Biases Rows="3" Columns="1">
        -1.370477080e-01  3.717232868e-02  -1.231124345e-02  
      </Biases>
    </ConvLayer>
    <BatchNormLayer Momentum="-1.0000000000000000e+00" Epsilon="9.9999997473787516e-05">
      <Training-mu Rows="1" Columns="3">
        3.815951645e-01  3.599656820e-01  3.554891348e-01  
      </Training-mu>
      <Training-variance Rows="1" Columns="3">
        1.437246501e-01  1.397825927e-01  1.385820657e-01  
      </Training-variance>
      <Gamma Rows="1" Columns="3">
        6.791304350e-01  7.193342447e-01  7.183498144e-01  
      </Gamma>
      <Beta Rows="1" Columns="3">
        7.922502607e-02  1.015044376e-01  3.963604942e-02  
      </Beta>
    </BatchNormLayer>
    <ReshapeLayer Depth="1" Height="1" Width="12" Flattening="1"/>
    <DenseLayer Width="4" ActivationFunction="3">
      <Weights Rows="4" Columns="12">
        -3.079382144e-02  -3.841949403e-01  -5.242457986e-01  -1.028894305e+00  -1.039225422e-02  -3.344205618e-01  7.960703969e-02  8.741534948e-01  2.132926583e-01  4.077799320e-01  -1.728219688e-01  -1.061745659e-01  -5.167762041e-01  3.656643629e-02  7.629390359e-01  5.448091030e-01  3.382150829e-01  -5.977166072e-02  8.591018319e-01  2.295229733e-01  6.570716500e-01  -8.563503623e-01  -2.382072853e-03  -3.198257387e-01  -9.325854778e-01  5.619166791e-02  8.247290254e-01  3.236756921e-01  8.743767738e-01  -4.700330496e-01  2.931941450e-01  -2.913700044e-01  7.084405422e-02  -1.172253013e+00  -3.562176228e-01  1.966416836e-01  6.638354808e-02  1.965289116e-01  2.302099615e-01  7.487555146e-01  1.170224100e-01  -1.144991908e-02  -2.120830715e-01  -6.631927490e-01  -7.175013423e-01  6.819355488e-01  -6.341993064e-02  3.726688772e-02  
      </Weights>
      <Biases Rows="4" Columns="1">
        4.807651043e-02  4.340382665e-02  1.214877218e-01  3.188884556e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="3" ActivationFunction="0">
      <Weights Rows="3" Columns="4">
        -1.035199642e+00  2.588965297e-01  -1.230385184e+00  -1.169160962e+00  7.082858682e-01  5.296944380e-01  -4.361721575e-01  1.775394678e-01  -2.324117273e-01  -1.282346249e+00  1.265222907e+00  -5.923213959e-01  
      </Weights>
      <Biases Rows="3" Columns="1">
        -2.510406375e-01  -3.688744307e-01  -3.290930390e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
